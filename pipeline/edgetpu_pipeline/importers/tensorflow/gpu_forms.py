"""Replaces what a model has from its training on a GPU, and TFLite lacks: 16-bit floats, and channels-first layers.

    Cast(half) -> Conv2D(half)      becomes      Cast(float) -> Conv2D(float)
    Conv2D(NCHW)                    becomes      Transpose -> Conv2D(NHWC) -> Transpose

The clean-ups later remove the transposes between one layer and the next.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tensorflow.core.framework import types_pb2

_HALVES = (types_pb2.DT_HALF, types_pb2.DT_BFLOAT16)
_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
_DATA_POSITIONS = {
    **dict.fromkeys(("Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool", "DepthToSpace", "SpaceToDepth"), 0),
    "Conv2DBackpropInput": 2,
}


def compute_in_float32(meta_graph: Any) -> None:
    """Mixed precision keeps its weights in float32. Weights that are stored in 16 bits have to be read as such."""
    graph_def = meta_graph.graph_def
    if any(node.op in _VARIABLES and node.attr["dtype"].type in _HALVES for node in graph_def.node):
        return
    functions = graph_def.library.function
    for node in (*graph_def.node, *(node for function in functions for node in function.node_def)):
        for value in node.attr.values():
            _widen_attribute(value)
    for argument in (each for f in functions for each in (*f.signature.input_arg, *f.signature.output_arg)):
        if argument.type in _HALVES:
            argument.type = types_pb2.DT_FLOAT
    for signature in meta_graph.signature_def.values():
        for info in (*signature.inputs.values(), *signature.outputs.values()):
            if info.dtype in _HALVES:
                info.dtype = types_pb2.DT_FLOAT


def _widen_attribute(value: Any) -> None:
    if value.type in _HALVES:
        value.type = types_pb2.DT_FLOAT
    if any(dtype in _HALVES for dtype in value.list.type):
        value.list.type[:] = [types_pb2.DT_FLOAT if dtype in _HALVES else dtype for dtype in value.list.type]
    if (tensor := value.tensor).dtype in _HALVES:
        content = tensor.tensor_content
        bits = np.frombuffer(content, "<u2") if content else np.array(tensor.half_val, "<u2")
        is_half = tensor.dtype == types_pb2.DT_HALF
        values = bits.view("<f2") if is_half else (bits.astype("<u4") << 16).view("<f4")  # A bfloat16 is a top half.
        tensor.ClearField("half_val")
        tensor.ClearField("tensor_content")
        tensor.dtype = types_pb2.DT_FLOAT
        tensor.float_val.extend(values.tolist())


def compute_channels_last(graph_def: Any) -> None:
    _turn_layers(graph_def.node, {}, in_function=False)
    for function in graph_def.library.function:
        _turn_layers(function.node_def, function.ret, in_function=True)


def _turn_layers(nodes: Any, results: Any, *, in_function: bool) -> None:
    for node in [node for node in nodes if node.op == "BiasAdd" and _is_channels_first(node)]:
        _as_sum(nodes, node, in_function)
        for holder, key in _references(nodes, results, f"{node.name}:output:0"):
            holder[key] = f"{node.name}:z:0"
    layers = [node for node in nodes if node.op in _DATA_POSITIONS and _is_channels_first(node)]
    for layer in layers:
        name, position = layer.name, _DATA_POSITIONS[layer.op]
        layer.input[position] = _transposed(nodes, layer, f"{name}/to_nhwc", layer.input[position], in_function)
        if position:
            layer.input[0] = _reordered_sizes(nodes, layer, in_function)
        _set_channels_last(layer)
        readers = [node for node in nodes if any(tensor.partition(":")[0] == name for tensor in node.input)]
        if len(readers) == 1 and _drops_the_height(readers[0]):
            # A 1-D layer. The converter fails on a Squeeze between two transposes.
            readers[0].attr["squeeze_dims"].list.i[:] = [1]
            _turn_result(nodes, results, readers[0], (0, 2, 1), in_function)
        else:
            _turn_result(nodes, results, layer, _TO_NCHW, in_function)


def _drops_the_height(node: Any) -> bool:
    return node.op == "Squeeze" and "squeeze_dims" in node.attr and node.attr["squeeze_dims"].list.i in ([2], [-2])


def _turn_result(nodes: Any, results: Any, node: Any, order: Sequence[int], in_function: bool) -> None:
    """The node keeps its name, for messages, except in the main graph, where a signature may refer to that name."""
    name = node.name
    if in_function:
        for holder, key in _references(nodes, results, f"{name}:output:0"):
            holder[key] = f"{name}/to_nchw:y:0"
        _transposed(nodes, node, f"{name}/to_nchw", f"{name}:output:0", in_function, order)
    else:
        node.name = f"{name}/{name.rpartition('/')[2]}"
        _transposed(nodes, node, name, node.name, in_function, order)


def _as_sum(nodes: Any, bias_add: Any, in_function: bool) -> None:
    """The converter takes every channels-first BiasAdd for rank 4, so the bias is shaped by its input's rank."""

    def step(kind: str, result: str, inputs: Sequence[str], **types: int) -> str:
        node = nodes.add(name=f"{bias_add.name}/{kind}", op=kind, input=inputs)
        for key, dtype in types.items():
            node.attr[key].type = dtype
        return f"{node.name}:{result}:0" if in_function else node.name

    def integers(role: str, *values: int) -> str:
        return _integers(nodes, f"{bias_add.name}/{role}", values, in_function)

    real, whole = bias_add.attr["T"].type, types_pb2.DT_INT32
    axes = step("Sub", "z", [step("Rank", "output", bias_add.input[:1], T=real), integers("batch", 1)], T=whole)
    shape = step(
        "Slice", "output", [integers("longest", -1, 1, 1, 1), integers("start", 0), axes], T=whole, Index=whole
    )
    bias_add.input[1] = step("Reshape", "output", [bias_add.input[1], shape], T=real, Tshape=whole)
    bias_add.op = "AddV2"
    del bias_add.attr["data_format"]


def _is_channels_first(node: Any) -> bool:
    return "data_format" in node.attr and node.attr["data_format"].s == b"NCHW"


def _references(nodes: Any, results: Any, tensor: str) -> Iterator[tuple[Any, Any]]:
    yield from [(node.input, at) for node in nodes for at, name in enumerate(node.input) if name == tensor]
    yield from [(results, key) for key, name in results.items() if name == tensor]


def _set_channels_last(layer: Any) -> None:
    layer.attr["data_format"].s = b"NHWC"
    layer.attr.pop("_output_shapes", None)
    for key in ("strides", "dilations", "ksize", "explicit_paddings"):
        if key in layer.attr and (values := layer.attr[key].list.i):
            values[:] = np.reshape(values, (4, -1))[list(_TO_NHWC)].ravel().tolist()


def _transposed(
    nodes: Any, layer: Any, name: str, tensor: str, in_function: bool, order: Sequence[int] = _TO_NHWC
) -> str:
    node = nodes.add(name=name, op="Transpose", input=[tensor, _integers(nodes, f"{name}/order", order, in_function)])
    node.attr["T"].type = layer.attr["T"].type if "T" in layer.attr else types_pb2.DT_FLOAT  # A default is not saved.
    node.attr["Tperm"].type = types_pb2.DT_INT32
    return f"{name}:y:0" if in_function else name


def _reordered_sizes(nodes: Any, layer: Any, in_function: bool) -> str:
    """A transposed convolution takes the shape of its result."""
    name = f"{layer.name}/sizes"
    order = _integers(nodes, f"{name}/order", _TO_NHWC, in_function)
    node = nodes.add(name=name, op="Gather", input=[layer.input[0], order])
    node.attr["Tparams"].type = node.attr["Tindices"].type = types_pb2.DT_INT32
    return f"{name}:output:0" if in_function else name


def _integers(nodes: Any, name: str, values: Sequence[int], in_function: bool) -> str:
    node = nodes.add(name=name, op="Const")
    tensor = node.attr["value"].tensor
    node.attr["dtype"].type = tensor.dtype = types_pb2.DT_INT32
    tensor.tensor_shape.dim.add(size=len(values))
    tensor.int_val.extend(values)
    return f"{name}:output:0" if in_function else name
