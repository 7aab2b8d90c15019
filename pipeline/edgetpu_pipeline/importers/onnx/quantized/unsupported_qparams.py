"""Activations that are rounded to 4 or 16 bits, or with a scale for each channel. The Edge TPU has neither."""

from collections.abc import Callable

import numpy as np

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Builder, Graph, Operator, Tensor
from edgetpu_pipeline.importers.onnx.quantized.steps import limits_of


def is_on_odd_grid(tensor: Tensor) -> bool:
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
