"""The grids that PyTorch rounds to, as its tensors and its operators state them."""

from dataclasses import dataclass
from typing import Any

import torch

from edgetpu_pipeline.errors import InputError

_STORAGE_TYPES = (torch.uint8, torch.int8, torch.int32)


@dataclass(frozen=True, eq=False)
class Grid:
    """`axis` is None for one scale. The zero point has the type of the integers, which run from `low` to `high`."""

    scale: torch.Tensor
    zero_point: torch.Tensor
    axis: int | None
    low: int
    high: int

    @classmethod
    def of(cls, scale: Any, zero_point: Any, axis: int | None, low: int, high: int, dtype: Any = None) -> "Grid":
        dtype = dtype or next(t for t in _STORAGE_TYPES if torch.iinfo(t).min <= low and high <= torch.iinfo(t).max)
        if dtype not in _STORAGE_TYPES:
            raise InputError(f"The model is quantized to {dtype}.", "Quantize it to 8 bits, or give the float model.")
        scales = torch.as_tensor(scale).to(torch.float32, copy=True).reshape(() if axis is None else -1)
        zero_points = torch.as_tensor(0 if zero_point is None else zero_point).double().round().to(dtype)
        return cls(scales, zero_points.flatten().expand(scales.numel()).reshape(scales.shape).clone(), axis, low, high)

    @classmethod
    def of_tensor(cls, tensor: torch.Tensor) -> "Grid":
        dtype = {torch.quint8: torch.uint8, torch.qint8: torch.int8, torch.qint32: torch.int32}.get(tensor.dtype)
        limits = torch.iinfo(dtype or torch.uint8)
        if tensor.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
            stated = (tensor.q_scale(), tensor.q_zero_point(), None)
        else:
            stated = (tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points(), tensor.q_per_channel_axis())
        return cls.of(*stated, limits.min, limits.max, dtype or tensor.dtype)

    def integers(self, rounded: torch.Tensor) -> torch.Tensor:
        """Those of values that lie on the grid already."""
        shape = [-1 if axis == self.axis else 1 for axis in range(rounded.dim())]
        steps = torch.round(rounded / self.scale.reshape(shape))
        return (steps + self.zero_point.reshape(shape)).to(self.zero_point.dtype)


def grid_of_fake_quantization(name: str, arguments: tuple) -> Grid | None:
    """From a call that has run, since the fused kind first brings its scale up to date. None if it is switched off."""
    if name == "fused_moving_avg_obs_fake_quant":
        _, _, enabled, _, _, scale, zero_point, _, low, high, axis, *flags = arguments
        return Grid.of(scale, zero_point, axis if flags[:1] == [True] else None, low, high) if enabled.item() else None
    scale, zero_point, axis, low, high, *_ = _with_axis(name, arguments)
    return Grid.of(scale, zero_point, axis, low, high)


def grid_of_decomposed(name: str, arguments: tuple) -> Grid:
    """From one of the quantize and dequantize operators that PT2E writes."""
    scale, zero_point, axis, low, high, dtype = _with_axis(name, arguments)
    return Grid.of(scale, zero_point, axis, low, high, dtype)


def _with_axis(name: str, arguments: tuple) -> tuple:
    """What follows the input. Only an operator that works per channel has an axis there."""
    return arguments[1:] if "per_channel" in name else (*arguments[1:3], None, *arguments[3:])
