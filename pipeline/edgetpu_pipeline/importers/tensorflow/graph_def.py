"""Prepares a frozen GraphDef, finding its inputs and outputs where the user names none."""

import difflib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorflow.core.framework import graph_pb2, types_pb2

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers import protobufs
from edgetpu_pipeline.importers.interface import DeclaredShape, settle_shapes
from edgetpu_pipeline.importers.tensorflow import protos
from edgetpu_pipeline.importers.tensorflow.prepared import PreparedModel
from edgetpu_pipeline.importers.tensorflow.protos import needed_nodes, node_name
from edgetpu_pipeline.recipe.source import SourceSection

Nodes = Mapping[str, Any]

_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_NEVER_RESULTS = ("Const", "NoOp", "Placeholder", "Assert", "Assign", "Save", "Restore", "Switch", "Exit", "Merge")

_POSTPROCESS = "TFLite_Detection_PostProcess"
_POSTPROCESS_RESULTS = ("boxes", "classes", "scores", "count")
_POSTPROCESS_ARGUMENTS = ("box_encodings", "class_predictions", "anchors")
_RESULT_COUNTS = {_POSTPROCESS: len(_POSTPROCESS_RESULTS), "TopKV2": 2}


def prepare_graph_def(path: Path, options: SourceSection, folder: Path) -> PreparedModel:
    graph_def = protobufs.parse(path, graph_pb2.GraphDef(), "a frozen graph")
    protos.check_constants(graph_def, path)
    nodes = {node.name: node for node in graph_def.node}
    _check_exist(nodes, (*options.inputs, *options.outputs))
    outputs = options.outputs or _find_outputs(nodes)
    named_inputs = [node_name(name) for name in options.inputs]
    for name in named_inputs:
        nodes[name].ClearField("input")  # The graph starts here.
    needed = needed_nodes(nodes, outputs)
    _check_frozen(path, [nodes[name] for name in sorted(needed)])
    placeholders = [name for name, node in nodes.items() if name in needed and node.op == "Placeholder"]
    inputs = tuple(dict.fromkeys((*named_inputs, *placeholders)))
    _fix_inputs(nodes, inputs, options)

    kept = [node for name, node in nodes.items() if name in needed or name in inputs]
    cut = graph_pb2.GraphDef(node=kept, library=graph_def.library, versions=graph_def.versions)
    for node in cut.node:
        _forget_its_context(node)
        if node.op == _POSTPROCESS:
            _postprocess_as_function(cut, node)
    return protos.prepare_frozen(cut, _tensors_by_name(inputs), _tensors_by_name(outputs), folder)


def _tensors_by_name(names: Sequence[str]) -> dict[str, str]:
    return {name.removesuffix(":0"): f"{node_name(name)}:{protos.output_index(name)}" for name in names}


def _check_exist(nodes: Nodes, names: Sequence[str]) -> None:
    for name in names:
        node, colon, index = name.partition(":")
        if node not in nodes or (colon and not index.isdecimal()):
            near = difflib.get_close_matches(node, nodes) or _find_outputs(nodes)
            raise InputError(f"The graph has no node {name!r}.", f"Its nodes include {', '.join(near[:8])}.")


def _find_outputs(nodes: Nodes) -> tuple[str, ...]:
    """The nodes that nothing reads, and that depend on an input."""
    read = {node_name(tensor) for node in nodes.values() for tensor in node.input}
    outputs: list[str] = []
    for name, node in nodes.items():
        if name in read or node.op.startswith(_NEVER_RESULTS):
            continue
        if any(nodes[needed].op.startswith("Placeholder") for needed in needed_nodes(nodes, [name])):
            outputs += [f"{name}:{index}" for index in range(_RESULT_COUNTS.get(node.op, 1))]
    if not outputs:
        raise InputError(
            "Nothing in the graph is computed from an input.", "Name its nodes with --inputs and --outputs."
        )
    return tuple(outputs)


def _check_frozen(path: Path, nodes: Sequence[Any]) -> None:
    if variable := next((node for node in nodes if node.op in _VARIABLES), None):
        raise InputError(
            f"{path} is not frozen: the weights of {variable.name!r} are in a checkpoint.",
            "Freeze it with tf.compat.v1.graph_util.convert_variables_to_constants, or export a SavedModel.",
        )


def _fix_inputs(nodes: Nodes, inputs: Sequence[str], options: SourceSection) -> None:
    types = {name: _result_type(nodes[name]) for name in inputs}
    for name, dtype in types.items():
        protos.check_input_type(name, dtype)
        if dtype == types_pb2.DT_BOOL and not _declared_shape(nodes[name]):
            raise InputError(
                f"The graph still has a switch for training, {name!r}.",
                "Build it for inference (is_training=False), and freeze it again.",
            )
    asked = {name.removesuffix(":0"): shape for name, shape in options.input_shapes.items()}
    shapes = settle_shapes({name: _declared_shape(nodes[name]) for name in inputs}, asked, options.size, resizable=True)
    for name in inputs:
        protos.fix_placeholder(nodes[name], shapes[name], types[name])


def _result_type(node: Any) -> int:
    return next((node.attr[key].type for key in ("dtype", "DstT", "T") if key in node.attr), types_pb2.DT_FLOAT)


def _declared_shape(node: Any) -> DeclaredShape:
    if node.op.startswith("Placeholder") and "shape" in node.attr:
        return protos.shape_of(node.attr["shape"].shape) or None  # Early graphs write "unknown" as a scalar.
    if "_output_shapes" in node.attr and node.attr["_output_shapes"].list.shape:
        return protos.shape_of(node.attr["_output_shapes"].list.shape[0])
    return None


def _forget_its_context(node: Any) -> None:
    """Drop what held only where the graph was made: devices, and the shapes that followed from its inputs."""
    node.device = ""
    for key in ("_class", "_output_shapes"):
        node.attr.pop(key, None)


def _postprocess_as_function(graph_def: Any, node: Any) -> None:
    """Get the last node of a TensorFlow 1 SSD graph past the converter, whose session has no kernel for it.

    The node is rewritten as TensorFlow 2 exports it: an empty function, marked as implementing the operation. The
    converter replaces such a function with TFLite's own operator.
    """
    function = graph_def.library.function.add()
    function.signature.name = f"postprocess_{len(graph_def.library.function)}"
    marker = function.attr["_implements"].func
    marker.name = _POSTPROCESS
    marker.attr["use_regular_nms"].b = False  # Early exports leave it out.
    for key, value in node.attr.items():
        if not key.startswith("_"):
            marker.attr[key].CopyFrom(value)
    for name in _POSTPROCESS_ARGUMENTS:
        function.signature.input_arg.add(name=name, type=types_pb2.DT_FLOAT)
    for name in _POSTPROCESS_RESULTS:
        function.signature.output_arg.add(name=name, type=types_pb2.DT_FLOAT)
        stand_in = function.node_def.add(name=f"{_POSTPROCESS}/{name}", op="Const")
        stand_in.attr["dtype"].type = stand_in.attr["value"].tensor.dtype = types_pb2.DT_FLOAT
        function.ret[name] = f"{stand_in.name}:output:0"

    node.op = "PartitionedCall"
    node.ClearField("attr")
    node.attr["f"].func.name = function.signature.name
    node.attr["Tin"].list.type.extend(argument.type for argument in function.signature.input_arg)
    node.attr["Tout"].list.type.extend(result.type for result in function.signature.output_arg)
