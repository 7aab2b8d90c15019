"""Tensors and their quantization."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Quantization:
    """real = (stored - zero_point) * scale, with one pair for the tensor or one for each index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0

    def __post_init__(self) -> None:
        # Files hold float32. Rounding here keeps a graph equal to the one read back from its file.
        object.__setattr__(self, "scales", tuple(np.asarray(self.scales, np.float32).tolist()))
        object.__setattr__(self, "zero_points", tuple(np.asarray(self.zero_points, np.int64).tolist()))

    @classmethod
    def of(cls, scale: float, zero_point: int = 0) -> "Quantization":
        return cls((scale,), (zero_point,))

    @classmethod
    def symmetric(cls, scales: Iterable[float], axis: int = 0) -> "Quantization":
        scales = tuple(scales)
        return cls(scales, (0,) * len(scales), axis)

    @classmethod
    def covering(cls, low: float, high: float, dtype: str = "int8") -> "Quantization":
        """The qparams that span `low` to `high`, widened to hold zero exactly."""
        limits = np.iinfo(dtype)
        low, high = min(float(low), 0.0), max(float(high), 0.0)
        scale = (high - low) / (limits.max - limits.min) or 1.0
        return cls.of(scale, round(limits.min - low / scale))

    @property
    def per_channel(self) -> bool:
        return len(self.scales) > 1

    @property
    def scale(self) -> float:
        (scale,) = self.scales
        return scale

    @property
    def zero_point(self) -> int:
        (zero_point,) = self.zero_points
        return zero_point

    def quantize(self, values: np.ndarray, dtype: str) -> np.ndarray:
        scale, zero_point = self._broadcast(np.ndim(values))
        limits = np.iinfo(dtype)
        rounded = np.rint(np.asarray(values, np.float64 if limits.bits > 16 else np.float32) / scale) + zero_point
        return np.asarray(np.clip(rounded, limits.min, limits.max)).astype(dtype)

    def dequantize(self, stored: np.ndarray) -> np.ndarray:
        scale, zero_point = self._broadcast(stored.ndim)
        return np.asarray((stored.astype(np.float32) - zero_point) * scale)

    def _broadcast(self, rank: int) -> tuple[np.ndarray, np.ndarray]:
        shape = [1] * rank
        if self.per_channel:
            shape[self.axis if rank > 1 else 0] = -1  # Old converters give a bias the axis of its weights.
        scales, zero_points = np.array(self.scales, np.float32), np.array(self.zero_points, np.float32)
        return scales.reshape(shape), zero_points.reshape(shape)


@dataclass(frozen=True, eq=False)
class Sparsity:
    """TFLite's sparse layout. Each dimension is a dense size, or a pair of segments and indices."""

    traversal_order: tuple[int, ...]
    block_map: tuple[int, ...]
    dimensions: tuple[int | tuple[np.ndarray, np.ndarray], ...]


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Tensors are told apart by identity, since names in real files repeat.

    A constant has `data`, in its own shape; it is flat if the tensor is sparse, and raw bytes if NumPy lacks the type.
    On a float tensor, `quantization` is a range learned in training, which the quantizer keeps.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    quantization: Quantization | None = None
    data: np.ndarray | None = field(default=None, repr=False)
    shape_signature: tuple[int, ...] | None = None
    is_variable: bool = False
    sparsity: Sparsity | None = field(default=None, repr=False)
    recorded_range: tuple[tuple[float, ...], tuple[float, ...]] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))

    @classmethod
    def constant(cls, name: str, data: np.ndarray, quantization: Quantization | None = None) -> "Tensor":
        return cls(name, data.shape, data.dtype.name, quantization, data)

    @classmethod
    def quantized(cls, name: str, real: np.ndarray, quantization: Quantization, dtype: str) -> "Tensor":
        return cls.constant(name, quantization.quantize(real, dtype), quantization)

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def is_quantized(self) -> bool:
        return self.quantization is not None and not self.is_float

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def values(self) -> np.ndarray:
        """A constant's real values: dequantized if it is quantized, else as stored."""
        assert self.data is not None, f"{self.name} is not a constant"
        return self.real(self.data)

    def real(self, stored: np.ndarray) -> np.ndarray:
        """What an array in this tensor's type stands for."""
        return self.quantization.dequantize(stored) if self.quantization and not self.is_float else stored

    def stored(self, real: np.ndarray) -> np.ndarray:
        """Real values in this tensor's type."""
        if self.quantization and not self.is_float:
            return self.quantization.quantize(real, self.dtype)
        return np.asarray(real, self.dtype)

    def but(self, **changes: Any) -> "Tensor":
        """A new tensor, like this one but for `changes`."""
        if "shape" in changes:
            changes.setdefault("shape_signature", None)
        return replace(self, **changes)
