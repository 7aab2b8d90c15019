"""Settles the qparams of a quantized model's activations and constants, once the whole graph is known."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Builder, Graph, Operator, Tensor
from edgetpu_pipeline.graph.kinds import WEIGHTED
from edgetpu_pipeline.graph.qparams import MAY_HIDE_A_RELU, hidden_relu, is_8_bit, retyped
from edgetpu_pipeline.importers.onnx.quantized.scaling import limits_of

_MOVING = ("TRANSPOSE", "RESHAPE", "STRIDED_SLICE")


def with_grids_on_inputs(graph: Graph) -> Graph:
    """An integer input has the grid that it is dequantized with, however it is moved about until then."""
    gridded: dict[Tensor, Tensor] = {}
    for op in reversed(graph.operators):
        result = gridded.get(op.output, op.output)
        for x in op.operands if result.is_quantized else ():
            if x.dtype == result.dtype and not x.quantization:
                known = gridded.setdefault(x, x.but(quantization=result.quantization))
                if known.quantization != result.quantization:
                    raise InputError(
                        f"The integers {x.name!r} are dequantized with two different scales.",
                        "Export the model with a float input, or with one scale for it.",
                    )
    return graph.substitute(gridded)


def with_hidden_relus(graph: Graph) -> Graph:
    """onnxruntime drops a ReLU whose work the grid after it does already. Without its scales, the model needs it."""
    replacements: dict[Operator, list[Operator]] = {}
    for op in graph.operators:
        grid = op.output.quantization
        if op.kind != "QUANTIZE" or not grid or grid.per_channel or not _may_hide_a_relu(op.input(0), graph):
            continue
        low, high = ((limit - grid.zero_point) * grid.scale for limit in limits_of(op.output.dtype))
        if relu := hidden_relu(low, high):
            new = Builder(op.origin)
            clamped = new.unary(relu, op.input(0))
            replacements[op] = [*new.operators, op.with_input(0, clamped)]
    return graph.splice(replacements).with_unique_names()


def _may_hide_a_relu(x: Tensor, graph: Graph) -> bool:
    while (op := graph.producer(x)) and op.kind in _MOVING:
        x = op.input(0)
    return op is not None and op.kind in (*MAY_HIDE_A_RELU, "TRANSPOSE_CONV")


def in_one_type(graph: Graph) -> Graph:
    """In the 8-bit type that most layers need: uint8 for a zero point in their weights, int8 for many scales."""
    grids = [grid for op in graph.operators if op.kind in WEIGHTED and (grid := op.input(1).quantization)]
    needs = Counter("int8" if grid.per_channel else "uint8" if grid.zero_point else "either" for grid in grids)
    dtype = "uint8" if needs["uint8"] > needs["int8"] else "int8"
    return graph.substitute({x: retyped(x, dtype) for x in graph.tensors if is_8_bit(x)})


def with_usable_grids(graph: Graph) -> Graph:
    """Only a layer can have many scales, one for each channel of its result, and only its bias can be int32."""
    return graph.but(operators=tuple(map(_with_usable_grids, graph.operators)))


def with_plain_constants(graph: Graph) -> Graph:
    """Each constant of a float operator is float, and has no grid."""
    return graph.substitute({x: _plain(x) for x in graph.tensors if _is_for_floats(x)})


def _with_usable_grids(op: Operator) -> Operator:
    unusable = (x for x in op.operands if _is_for_floats(x) and x is not op.bias and not _has_usable_grid(x, op))
    return op.substitute({x: _plain(x) for x in unusable})


def _has_usable_grid(constant: Tensor, op: Operator) -> bool:
    grid = constant.quantization
    assert grid
    if op.kind in WEIGHTED and constant is op.input(1) and grid.per_channel:
        return grid.axis == (3 if op.kind == "DEPTHWISE_CONV_2D" else 0)
    return constant.is_float and not grid.per_channel


def _is_for_floats(tensor: Tensor) -> bool:
    return tensor.is_constant and tensor.quantization is not None and tensor.dtype in ("float32", "int32")


def _plain(constant: Tensor) -> Tensor:
    return Tensor.constant(constant.name, constant.values)


def is_on_odd_grid(tensor: Tensor) -> bool:
    """Whether an activation has other than 8 bits, or a scale for each channel. The Edge TPU supports neither."""
    grid = tensor.quantization
    return bool(grid and not tensor.is_constant and (grid.per_channel or tensor.dtype not in ("int8", "uint8")))


def with_odd_rounding_in_float(graph: Graph) -> Graph:
    """The same values, from operators that the interpreter has."""
    return _restated(graph, _rounded)


def without_odd_rounding(graph: Graph) -> Graph:
    """The quantizer then finds 8-bit grids in their place."""
    return _restated(graph, _clamped)


def _restated(graph: Graph, restate: Callable[[Tensor, Tensor, Builder], Tensor]) -> Graph:
    floats = {x: x.but(dtype="float32", quantization=None) for x in graph.tensors if is_on_odd_grid(x)}
    if end := next((x for x in (*graph.inputs, *graph.outputs) if x in floats), None):
        raise InputError(
            f"{end.name!r} holds integers with other than 8 bits, or with a scale for each channel.",
            "Export the model with float inputs and outputs, or with one 8-bit scale for each.",
        )
    replacements: dict[Operator, list[Operator]] = {}
    for op in graph.operators:
        if op.kind in ("QUANTIZE", "DEQUANTIZE") and (op.input(0) in floats or op.output in floats):
            new = Builder(op.origin)
            values = restate(op.input(0), op.output, new) if op.kind == "QUANTIZE" else op.input(0)
            new.reshape(values, op.output.shape, op.output)
            replacements[op] = new.operators
    return graph.splice(replacements).substitute(floats).with_unique_names() if floats else graph


def _rounded(x: Tensor, stored: Tensor, new: Builder) -> Tensor:
    scales, low, high = _scales_and_bounds(stored)
    rounded = new.binary("MUL", new.unary("ROUND", new.binary("DIV", x, scales)), scales)
    return new.binary("MINIMUM", new.binary("MAXIMUM", rounded, low), high)


def _clamped(x: Tensor, stored: Tensor, new: Builder) -> Tensor:
    """A model learns to rely on the bounds of a few bits. Those of more are only where calibration happened to end."""
    lowest, highest = limits_of(stored.dtype)
    if highest - lowest >= 255:
        return x
    _, low, high = _scales_and_bounds(stored)
    return new.binary("MINIMUM", new.binary("MAXIMUM", x, low), high)


def _scales_and_bounds(stored: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    grid = stored.quantization
    assert grid
    shape = [-1 if axis == grid.axis else 1 for axis in range(stored.rank)] if grid.per_channel else []
    scales, zero_points = np.reshape(grid.scales, shape), np.reshape(grid.zero_points, shape)
    lowest, highest = limits_of(stored.dtype)
    return scales, (lowest - zero_points) * scales, (highest - zero_points) * scales
