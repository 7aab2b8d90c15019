"""Records each of PyTorch's ways to quantize, with its qparams, as QuantizeLinear and DequantizeLinear."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.pytorch.capture.memory import Emit, Value

_STORAGE_TYPES = (torch.uint8, torch.int8, torch.int32)

_FAKE = ("fake_quantize_per", "_fake_quantize_learnable", "fused_moving_avg_obs_fake_quant")
_DECOMPOSED = ("quantize_per_tensor", "quantize_per_channel", "dequantize_per_tensor", "dequantize_per_channel")


@dataclass(frozen=True, eq=False)
class QParams:
    """`axis` is None for one scale. The zero point has the type of the integers, which run from `low` to `high`."""

    scale: torch.Tensor
    zero_point: torch.Tensor
    axis: int | None
    low: int
    high: int

    @classmethod
    def of(cls, scale: Any, zero_point: Any, axis: int | None, low: int, high: int, dtype: Any = None) -> "QParams":
        dtype = dtype or next(t for t in _STORAGE_TYPES if torch.iinfo(t).min <= low and high <= torch.iinfo(t).max)
        if dtype not in _STORAGE_TYPES:
            raise InputError(f"The model is quantized to {dtype}.", "Quantize it to 8 bits, or give the float model.")
        scales = torch.as_tensor(scale).to(torch.float32, copy=True).reshape(() if axis is None else -1)
        zero_points = torch.as_tensor(0 if zero_point is None else zero_point).double().round().to(dtype)
        return cls(scales, zero_points.flatten().expand(scales.numel()).reshape(scales.shape).clone(), axis, low, high)

    @classmethod
    def of_tensor(cls, tensor: torch.Tensor) -> "QParams":
        dtype = {torch.quint8: torch.uint8, torch.qint8: torch.int8, torch.qint32: torch.int32}.get(tensor.dtype)
        limits = torch.iinfo(dtype or torch.uint8)
        if tensor.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
            stated = (tensor.q_scale(), tensor.q_zero_point(), None)
        else:
            stated = (tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points(), tensor.q_per_channel_axis())
        return cls.of(*stated, limits.min, limits.max, dtype or tensor.dtype)

    def integers(self, rounded: torch.Tensor) -> torch.Tensor:
        """The integers of values that are already rounded to these qparams."""
        shape = [-1 if axis == self.axis else 1 for axis in range(rounded.dim())]
        offsets = torch.round(rounded / self.scale.reshape(shape))
        return (offsets + self.zero_point.reshape(shape)).to(self.zero_point.dtype)


def qparams_of_fake_quantization(name: str, arguments: tuple) -> QParams | None:
    """From a call that has run, since the fused kind first brings its scale up to date. None if it is switched off."""
    if name == "fused_moving_avg_obs_fake_quant":
        _, _, enabled, _, _, scale, zero_point, _, low, high, axis, *flags = arguments
        return (
            QParams.of(scale, zero_point, axis if flags[:1] == [True] else None, low, high) if enabled.item() else None
        )
    scale, zero_point, axis, low, high, *_ = _with_axis(name, arguments)
    return QParams.of(scale, zero_point, axis, low, high)


def qparams_of_decomposed(name: str, arguments: tuple) -> QParams:
    """From one of the quantize and dequantize operators that PT2E writes."""
    scale, zero_point, axis, low, high, dtype = _with_axis(name, arguments)
    return QParams.of(scale, zero_point, axis, low, high, dtype)


def _with_axis(name: str, arguments: tuple) -> tuple:
    """What follows the input. Only an operator that works per channel has an axis there."""
    return arguments[1:] if "per_channel" in name else (*arguments[1:3], None, *arguments[3:])


def is_rounding(op: Any) -> bool:
    """Whether the operator quantizes or dequantizes a tensor. That includes weights, whose integers are kept."""
    name = op.overloadpacket.__name__
    return name in _DECOMPOSED if op.namespace == "quantized_decomposed" else name.startswith(("dequantize", *_FAKE))


def record_rounding(emit: Emit, name: str, arguments: tuple, value: Value, result: torch.Tensor) -> Value:
    """`value` is that of the first argument. A quantized activation is recorded as dequantized already."""
    if name == "dequantize":
        if isinstance(value, Node) or not value.is_quantized:
            return value
        return emit(_dequantize, value.int_repr(), QParams.of_tensor(value))
    if name.startswith("dequantize"):
        return emit(_dequantize, value, qparams_of_decomposed(name, arguments))
    if name.startswith("quantize"):
        return emit(_quantize, value, qparams_of_decomposed(name, arguments)) if isinstance(value, Node) else result
    if (qparams := qparams_of_fake_quantization(name, arguments)) is None:
        return value
    return (
        rounded(emit, value, qparams)
        if isinstance(value, Node)
        else emit(_dequantize, qparams.integers(result), qparams)
    )


def rounded(emit: Emit, value: Value, qparams: QParams) -> Node:
    return emit(_dequantize, emit(_quantize, value, qparams), qparams)


def stored_integers(value: Any) -> torch.Tensor | None:
    """The integers of a weight that is recorded as quantized."""
    is_dequantized = isinstance(value, Node) and value.target is _dequantize
    return value.args[0] if is_dequantized and isinstance(value.args[0], torch.Tensor) else None


def _quantize(values: torch.Tensor, qparams: QParams) -> torch.Tensor:
    limits = torch.iinfo(qparams.zero_point.dtype)
    if (qparams.low, qparams.high) != (limits.min, limits.max) and qparams.axis is None:  # A reduced range.
        values = values.clamp(*_real_range(qparams))
    return _Quantize.apply(values, qparams.scale, qparams.zero_point, qparams.axis)


def _dequantize(integers: torch.Tensor, qparams: QParams) -> torch.Tensor:
    return _Dequantize.apply(integers, qparams.scale, qparams.zero_point, qparams.axis)


def _real_range(qparams: QParams) -> tuple[float, float]:
    scale, zero_point = qparams.scale.tolist(), qparams.zero_point.tolist()
    return (qparams.low - zero_point) * scale, (qparams.high - zero_point) * scale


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
