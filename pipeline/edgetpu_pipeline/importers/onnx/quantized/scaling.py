"""Converts between real values and quantized integers, for constants and for computed tensors."""

import re
from typing import NamedTuple

import numpy as np

from edgetpu_pipeline.graph import Quantization, Tensor
from edgetpu_pipeline.importers.onnx.emitter import Emitter
from edgetpu_pipeline.importers.onnx.node import Node, UnsupportedError

_INTEGER_TYPE = re.compile(r"(?P<unsigned>u?)int(?P<bits>\d+)")


class Scaling(NamedTuple):
    """real = (integers - zero_points) * scales, with one pair in all, for each index of `axis`, or for each `block`."""

    scales: np.ndarray
    zero_points: np.ndarray
    axis: int = 0
    block: int = 0

    @classmethod
    def of(cls, node: Node, scales_at: int | None, zero_points_at: int, axis: int = 0) -> "Scaling":
        """From the inputs of a node at these positions. With no scales, the scale is 1."""
        scales = np.ones(1, np.float32) if scales_at is None else node.constant(scales_at, "scale")
        if not (np.isfinite(scales) & (scales >= 0)).all():
            raise ValueError("its scales must be positive and finite")
        zero_points = node.constant(zero_points_at, "zero point") if node.optional(zero_points_at) else np.zeros(1)
        scales, zero_points = np.broadcast_arrays(scales.astype(np.float32), zero_points.astype(np.int64))
        return cls(scales, zero_points, axis, node.get("block_size", 0))

    def spread(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The scales and the zero points, laid out to broadcast against a tensor."""
        if self.scales.size == 1:
            return self.scales.reshape(()), self.zero_points.reshape(())
        axis = range(len(shape))[self.axis]
        if self.block:
            blocks = np.arange(shape[axis]) // self.block
            return self.scales.take(blocks, axis), self.zero_points.take(blocks, axis)
        along = [shape[axis] if each == axis else 1 for each in range(len(shape))]
        return self.scales.reshape(along), self.zero_points.reshape(along)

    def qparams(self, shape: tuple[int, ...]) -> Quantization:
        axis = range(len(shape))[self.axis] if self.scales.size > 1 else 0
        if self.scales.size != 1 and self.scales.size != shape[axis]:
            raise ValueError(f"it has {self.scales.size} scales for the axis {axis}")
        return Quantization(tuple(self.scales.ravel()), tuple(self.zero_points.ravel()), axis)


def limits_of(dtype: str) -> tuple[int, int]:
    """The lowest and the highest integer of a type. NumPy has no 4-bit types."""
    if not (match := _INTEGER_TYPE.fullmatch(dtype)):
        raise UnsupportedError(f"rounds to the type {dtype}")
    levels = 1 << int(match["bits"])
    return (0, levels - 1) if match["unsigned"] else (-levels // 2, levels // 2 - 1)


def quantized(x: Tensor, scaling: Scaling, dtype: str, new: Emitter) -> Tensor:
    limits = limits_of(dtype)
    if not scaling.scales.all():
        raise ValueError("its scale is 0")
    if x.is_constant:
        scales, zero_points = scaling.spread(x.shape)
        return new.constant(np.clip(np.rint(x.values / scales) + zero_points, *limits), dtype)
    if scaling.block:
        raise UnsupportedError("rounds an activation in blocks")
    return new.unary("QUANTIZE", x, new.result(x.shape, dtype).but(quantization=scaling.qparams(x.shape)))


def dequantized(x: Tensor, scaling: Scaling, new: Emitter) -> Tensor:
    if x.is_constant:
        return _real_constant(x, scaling)
    qparams = scaling.qparams(x.shape)
    if x.is_float or x.dtype == "int32":  # Sums of products, or values whose dynamic rounding was left out.
        scales, zero_points = scaling.spread(x.shape)
        return new.affine(new.cast(x, "float32"), scales, -zero_points * scales)
    if x.quantization is None:  # It comes from an integer input, which gets these qparams later.
        x = new.reshape(x, x.shape, x.but(name=new.name("steps"), quantization=qparams))
    real = new.unary("DEQUANTIZE", x, new.result(x.shape))
    return real if x.quantization == qparams else _with_other_qparams(real, x, scaling, new)


def _with_other_qparams(real: Tensor, stored: Tensor, scaling: Scaling, new: Emitter) -> Tensor:
    """The same integers are read with another scale than they were written with, which is a way to multiply."""
    assert stored.quantization
    if stored.quantization.per_channel:
        raise UnsupportedError("reads a tensor with other scales than it was written with")
    scales, zero_points = scaling.spread(real.shape)
    shift = (stored.quantization.zero_point - zero_points) * scales
    changed = new.affine(real, scales / stored.quantization.scale, shift)
    return dequantized(quantized(changed, scaling, stored.dtype, new), scaling, new)


def _real_constant(x: Tensor, scaling: Scaling) -> Tensor:
    """Real values, with int8 qparams where there are any. A bias stays int32, as float32 cannot hold it."""
    assert x.data is not None
    scales, zero_points = scaling.spread(x.shape)
    if x.dtype == "int32" and x.rank == 1 and not zero_points.any():
        return x.but(quantization=scaling.qparams(x.shape))
    offsets = x.data.astype(np.float32) - zero_points.astype(np.float32)
    has_qparams = _INTEGER_TYPE.fullmatch(x.dtype) and not scaling.block and scales.all() and offsets.size
    return Tensor.constant(
        x.name, np.asarray(offsets * scales), _int8_qparams(x, offsets, scaling) if has_qparams else None
    )


def _int8_qparams(x: Tensor, offsets: np.ndarray, scaling: Scaling) -> Quantization | None:
    """TFLite has a zero point for weights only where they have one scale."""
    qparams = scaling.qparams(x.shape)
    if x.dtype in ("int8", "uint8") and not qparams.per_channel:
        return Quantization.of(qparams.scale, qparams.zero_point - (128 if x.dtype == "uint8" else 0))
    fits = offsets.min() >= -128 and offsets.max() <= 127
    return Quantization(qparams.scales, (0,) * len(qparams.scales), qparams.axis) if fits else None
