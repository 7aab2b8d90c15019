"""Records each of PyTorch's ways to round as the steps that become QuantizeLinear and DequantizeLinear."""

from typing import Any

import torch
from torch.fx import Node

from edgetpu_pipeline.importers.pytorch.capture.memory import Emit, Value
from edgetpu_pipeline.importers.pytorch.capture.qparams import Grid, grid_of_decomposed, grid_of_fake_quantization

_FAKE = ("fake_quantize_per", "_fake_quantize_learnable", "fused_moving_avg_obs_fake_quant")
_DECOMPOSED = ("quantize_per_tensor", "quantize_per_channel", "dequantize_per_tensor", "dequantize_per_channel")


def is_rounding(op: Any) -> bool:
    """Whether it takes a tensor onto a grid or off one. That counts for a weight too, whose integers are to be kept."""
    name = op.overloadpacket.__name__
    return name in _DECOMPOSED if op.namespace == "quantized_decomposed" else name.startswith(("dequantize", *_FAKE))


def record_rounding(emit: Emit, name: str, arguments: tuple, value: Value, result: torch.Tensor) -> Value:
    """`value` is that of the first argument. A quantized activation is recorded as dequantized already."""
    if name == "dequantize":
        if isinstance(value, Node) or not value.is_quantized:
            return value
        return emit(_dequantize, value.int_repr(), Grid.of_tensor(value))
    if name.startswith("dequantize"):
        return emit(_dequantize, value, grid_of_decomposed(name, arguments))
    if name.startswith("quantize"):
        return emit(_quantize, value, grid_of_decomposed(name, arguments)) if isinstance(value, Node) else result
    if (grid := grid_of_fake_quantization(name, arguments)) is None:
        return value
    return rounded(emit, value, grid) if isinstance(value, Node) else emit(_dequantize, grid.integers(result), grid)


def rounded(emit: Emit, value: Value, grid: Grid) -> Node:
    return emit(_dequantize, emit(_quantize, value, grid), grid)


def stored_integers(value: Any) -> torch.Tensor | None:
    """Those of a weight that is recorded as quantized."""
    is_dequantized = isinstance(value, Node) and value.target is _dequantize
    return value.args[0] if is_dequantized and isinstance(value.args[0], torch.Tensor) else None


def _quantize(values: torch.Tensor, grid: Grid) -> torch.Tensor:
    limits = torch.iinfo(grid.zero_point.dtype)
    if (grid.low, grid.high) != (limits.min, limits.max) and grid.axis is None:  # A reduced range.
        values = values.clamp(*_real_range(grid))
    return _Quantize.apply(values, grid.scale, grid.zero_point, grid.axis)


def _dequantize(integers: torch.Tensor, grid: Grid) -> torch.Tensor:
    return _Dequantize.apply(integers, grid.scale, grid.zero_point, grid.axis)


def _real_range(grid: Grid) -> tuple[float, float]:
    scale, zero_point = grid.scale.tolist(), grid.zero_point.tolist()
    return (grid.low - zero_point) * scale, (grid.high - zero_point) * scale


class _Quantize(torch.autograd.Function):
    """The exporter writes what `symbolic` says. It runs `forward` only to learn the shape and the type."""

    @staticmethod
    def forward(_: Any, values: torch.Tensor, scale: torch.Tensor, zero_point: torch.Tensor, axis: Any) -> torch.Tensor:
        return torch.zeros_like(values, dtype=zero_point.dtype)

    @staticmethod
    def symbolic(graph: Any, values: Any, scale: Any, zero_point: Any, axis: int | None) -> Any:
        return graph.op("QuantizeLinear", values, scale, zero_point, axis_i=axis)


class _Dequantize(torch.autograd.Function):
    @staticmethod
    def forward(
        _: Any, integers: torch.Tensor, scale: torch.Tensor, zero_point: torch.Tensor, axis: Any
    ) -> torch.Tensor:
        return integers.float()

    @staticmethod
    def symbolic(graph: Any, integers: Any, scale: Any, zero_point: Any, axis: int | None) -> Any:
        return graph.op("DequantizeLinear", integers, scale, zero_point, axis_i=axis)
