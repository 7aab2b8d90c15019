"""Recovers the order of a SavedModel's inputs and outputs.

A signature is a map, and TensorFlow 2 sorts it by name. But it only wraps the user's function, and the call inside
the wrapper still passes the arguments, and takes the results, in the order in which the user wrote them.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from google.protobuf import empty_pb2, message, unknown_fields

from edgetpu_pipeline.importers.tensorflow.protos import node_name, output_index, through_identities

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_METADATA_NODE_FIELD, _NODE_JSON_FIELD = 1, 5


class SignatureOrder:
    def __init__(self, graph_def: Any, signature: Any, source: Path) -> None:
        self._signature = signature
        self._nodes = {node.name: node for node in graph_def.node}
        self._positions = {name: position for position, name in enumerate(self._nodes)}
        self._functions = {function.signature.name: function for function in graph_def.library.function}
        self._keras_outputs = _keras_2_outputs(source)

    def inputs(self) -> list[str]:
        return sorted(self._signature.inputs, key=lambda name: (self._input_rank(name), name))

    def outputs(self) -> list[str]:
        if sorted(self._keras_outputs) == sorted(self._signature.outputs):
            return self._keras_outputs
        return sorted(self._signature.outputs, key=lambda name: (self._output_rank(name), name))

    def producer(self, output: str) -> str:
        """The name of the node that computes an output, inside however many calls."""
        return node_name(self._trace(output)[-1])

    def _input_rank(self, name: str) -> tuple[int, int]:
        placeholder = node_name(self._signature.inputs[name].name)
        for output in self._signature.outputs.values():
            call = self._nodes[node_name(output.name)]
            if call.op in _CALLS and placeholder in call.input:
                wrapper = self._callee(call)
                argument = wrapper.signature.input_arg[list(call.input).index(placeholder)].name
                for inner in wrapper.node_def:
                    if inner.op in _CALLS and argument in inner.input:
                        return 0, list(inner.input).index(argument)
        return 1, self._positions[placeholder]  # In TensorFlow 1, the order in which the nodes were made.

    def _output_rank(self, name: str) -> tuple[int, int]:
        outer, *inner = self._trace(name)
        return self._positions[node_name(outer)], output_index(inner[0] if inner else outer)

    def _trace(self, output: str) -> list[str]:
        """The tensor that an output is in the graph, then in the function that is called there, and so on."""
        nodes = self._nodes
        trail = [through_identities(nodes, self._signature.outputs[output].name)]
        while (node := nodes.get(node_name(trail[-1]))) and node.op in _CALLS:
            function = self._callee(node)
            result = function.signature.output_arg[output_index(trail[-1])].name
            nodes = {inner.name: inner for inner in function.node_def}
            trail.append(through_identities(nodes, function.ret[result]))
        return trail

    def _callee(self, call: Any) -> Any:
        return self._functions[call.attr["f"].func.name]


def _keras_2_outputs(source: Path) -> list[str]:
    """Keras 2 puts a list of outputs into a dictionary before it traces, so only its own notes have their order."""
    try:
        model, *_ = _fields((source / "keras_metadata.pb").read_bytes(), _METADATA_NODE_FIELD)
        (notes,) = _fields(model, _NODE_JSON_FIELD)
        layers = json.loads(notes)["config"]["output_layers"]
        return list(layers) if isinstance(layers, dict) else [name for name, *_ in layers if isinstance(name, str)]
    except (OSError, ValueError, KeyError, TypeError, message.DecodeError):
        return []  # Not from Keras 2, or not a functional model.


def _fields(content: bytes, number: int) -> Iterable[bytes]:
    """One field of a message whose class cannot be imported without Keras."""
    fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(content))
    return [field.data for field in fields if field.field_number == number]
