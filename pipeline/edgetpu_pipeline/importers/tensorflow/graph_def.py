"""Stages a frozen GraphDef, finding its inputs and outputs where the user names none."""

import difflib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorflow.core.framework import graph_pb2, types_pb2

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers import protobufs
from edgetpu_pipeline.importers.interface import DeclaredShape, settle_shapes
from edgetpu_pipeline.importers.sizes import check_constants
from edgetpu_pipeline.importers.tensorflow import detection_postprocess, protos
from edgetpu_pipeline.importers.tensorflow.protos import needed_nodes, node_name
from edgetpu_pipeline.importers.tensorflow.staged import Staged
from edgetpu_pipeline.recipe.source import SourceSection

Nodes = Mapping[str, Any]

_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_NEVER_RESULTS = ("Const", "NoOp", "Placeholder", "Assert", "Assign", "Save", "Restore", "Switch", "Exit", "Merge")
_RESULT_COUNTS = {detection_postprocess.OPERATION: len(detection_postprocess.RESULTS), "TopKV2": 2}


def stage_graph_def(path: Path, options: SourceSection, folder: Path) -> Staged:
    graph_def = protobufs.parse(path, graph_pb2.GraphDef(), "a frozen graph")
    check_constants(graph_def, path)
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
        if node.op == detection_postprocess.OPERATION:
            detection_postprocess.restate_as_function(cut, node)
    return protos.stage_frozen(cut, _tensors_by_name(inputs), _tensors_by_name(outputs), folder)


def _tensors_by_name(names: Sequence[str]) -> dict[str, str]:
    return {name.removesuffix(":0"): f"{node_name(name)}:{protos.output_index(name)}" for name in names}


def _check_exist(nodes: Nodes, names: Sequence[str]) -> None:
    for name in names:
        node, colon, index = name.partition(":")
        if node not in nodes or (colon and not index.isdecimal()):
            near = difflib.get_close_matches(node, nodes) or _find_outputs(nodes)
            raise InputError(f"The graph has no node {name!r}.", f"Nodes that it has: {', '.join(near[:8])}.")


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
    shapes = settle_shapes({name: _declared_shape(nodes[name]) for name in inputs}, asked, resizable=True)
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
