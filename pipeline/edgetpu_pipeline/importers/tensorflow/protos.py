"""Edits and writes TensorFlow's protocol buffers."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tensorflow.core.framework import tensor_shape_pb2, types_pb2
from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.interface import DEFAULT_SIGNATURE, DeclaredShape, Shape, declared_shape
from edgetpu_pipeline.importers.tensorflow.gpu_forms import compute_channels_last, compute_in_float32
from edgetpu_pipeline.importers.tensorflow.prepared import PreparedModel
from edgetpu_pipeline.support import limits


def node_name(tensor: str) -> str:
    """`conv:1`, `conv:output:0` and `^conv` all belong to the node `conv`."""
    return tensor.removeprefix("^").partition(":")[0]


def output_index(tensor: str) -> int:
    return int(tensor.rpartition(":")[2]) if ":" in tensor else 0


def needed_nodes(nodes: Mapping[str, Any], tensors: Iterable[str]) -> set[str]:
    needed, pending = set(), list(tensors)
    while pending:
        if (name := node_name(pending.pop())) in nodes and name not in needed:
            needed.add(name)
            pending.extend(nodes[name].input)
    return needed


def shape_of(proto: Any) -> DeclaredShape:
    return None if proto.unknown_rank else declared_shape(dimension.size for dimension in proto.dim)


def shape_proto(shape: Shape) -> Any:
    return tensor_shape_pb2.TensorShapeProto(dim=[{"size": size} for size in shape])


def check_input_type(name: str, dtype: int) -> None:
    if dtype == types_pb2.DT_STRING:
        raise InputError(
            f"The input {name!r} takes strings, such as encoded images or tf.Example records.",
            "The Edge TPU takes numbers. Use a signature that takes the decoded tensor (--signature), export one, "
            "or start a frozen graph after the decoding (--inputs).",
        )


def check_constants(graph_def: Any, path: Path) -> None:
    """In a TensorFlow graph one value can fill a constant of any shape, which the converter would write out."""
    in_functions = (node for function in graph_def.library.function for node in function.node_def)
    for node in (*graph_def.node, *in_functions):
        if node.op == "Const" and "value" in node.attr:
            shape = node.attr["value"].tensor.tensor_shape
            limits.check_shape([axis.size for axis in shape.dim], f"The constant {node.name!r} in {path}")


def fix_placeholder(node: Any, shape: Shape, dtype: int) -> None:
    """Make `node`, whatever it was, an input of this shape."""
    node.op = "Placeholder"
    node.ClearField("input")
    node.ClearField("attr")
    node.attr["dtype"].type = dtype
    node.attr["shape"].shape.CopyFrom(shape_proto(shape))


def write_saved_model(meta_graph: Any, folder: Path) -> None:
    compute_in_float32(meta_graph)
    compute_channels_last(meta_graph.graph_def)
    meta_graph.meta_info_def.tags[:] = ["serve"]
    saved_model = saved_model_pb2.SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])
    (folder / "saved_model.pb").write_bytes(saved_model.SerializeToString(deterministic=True))


def prepare_frozen(
    graph_def: Any, inputs: Mapping[str, str], outputs: Mapping[str, str], folder: Path
) -> PreparedModel:
    """Wrap a graph that has no variables. The mappings lead from public names to its tensors."""
    nodes = {node.name: node for node in graph_def.node}
    meta_graph = meta_graph_pb2.MetaGraphDef(graph_def=graph_def)
    signature = meta_graph.signature_def[DEFAULT_SIGNATURE]
    for name, tensor in inputs.items():
        attributes = nodes[node_name(tensor)].attr
        described = {"dtype": attributes["dtype"].type, "tensor_shape": attributes["shape"].shape}
        signature.inputs[name].CopyFrom(meta_graph_pb2.TensorInfo(name=tensor, **described))
    for name, tensor in outputs.items():
        signature.outputs[name].name = tensor
    write_saved_model(meta_graph, folder)
    producers = tuple(node_name(through_identities(nodes, tensor)) for tensor in outputs.values())
    return PreparedModel(folder, DEFAULT_SIGNATURE, tuple(inputs), tuple(outputs), producers)


def through_identities(nodes: Mapping[str, Any], tensor: str) -> str:
    while (node := nodes.get(node_name(tensor))) and node.op == "Identity":
        tensor = node.input[0]
    return tensor
