"""Writes the operators of one ONNX node."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgetpu_pipeline.graph import Builder, Tensor
from edgetpu_pipeline.graph.builder import Operand
from edgetpu_pipeline.importers.onnx.constants import moved

SEQUENCE = "sequence"  # The type of a tensor that stands for a list of others.

_INT32 = np.iinfo(np.int32)


@dataclass(frozen=True)
class Notes:
    """What a node leaves for later ones: the source of each reshaped tensor, and the parts of each sequence."""

    reshaped: dict[Tensor, Tensor] = field(default_factory=dict)
    sequences: dict[Tensor, tuple[Tensor, ...]] = field(default_factory=dict)


class Emitter(Builder):
    """A builder that rearranges constants on the spot, and leaves out what would change nothing.

    Computed integers are int32, since old runtimes have few kernels for int64. Constants are narrowed as they are used.
    """

    def __init__(self, origin: str, notes: Notes | None = None) -> None:
        super().__init__(origin)
        self.notes = notes or Notes()

    def append(self, kind: str, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor], **options: Any) -> None:
        super().append(kind, [tensor and _narrowed(tensor) for tensor in inputs], outputs, **options)

    def result(self, shape: Sequence[int], dtype: str = "float32") -> Tensor:
        return Tensor(self.name("value"), tuple(shape), dtype)

    def shaped(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if math.prod(shape) != x.size:
            raise ValueError(f"{x.shape} cannot take the shape {tuple(shape)}")
        if x.shape == tuple(shape):
            return x
        if x.is_constant:
            return moved(x, lambda data: data.reshape(shape))
        result = self.reshape(x, shape)
        self.notes.reshaped[result] = self.notes.reshaped.get(x, x)
        return result

    def permuted(self, x: Tensor, order: Sequence[int]) -> Tensor:
        if sorted(order) != list(range(x.rank)):
            raise ValueError(f"{tuple(order)} is no order of the axes of {x.shape}")
        if list(order) == sorted(order):
            return x
        return moved(x, lambda data: data.transpose(order)) if x.is_constant else self.transpose(x, order)

    def with_axis_moved(self, x: Tensor, source: int, destination: int) -> Tensor:
        order = list(range(x.rank))
        order.insert(destination % x.rank, order.pop(source))
        return self.permuted(x, order)

    def sliced(self, x: Tensor, axis: int, indices: range) -> Tensor:
        return self.cut(x, [indices if each == axis else range(size) for each, size in enumerate(x.shape)])

    def cut(self, x: Tensor, ranges: Sequence[range]) -> Tensor:
        """The part of `x` that has one range of indices on each axis."""
        shape = [len(each) for each in ranges]
        if list(ranges) == [range(size) for size in x.shape]:
            return x
        if 0 in shape:
            return self.constant(np.empty(shape), x.dtype)
        if x.is_constant:
            return moved(x, lambda data: data[np.ix_(*ranges)])
        return self.strided_slice(x, ranges)

    def strided_slice(self, x: Tensor, ranges: Sequence[range]) -> Tensor:
        steps = [each.step if len(each) > 1 else 1 for each in ranges]
        ends = [each[-1] + (1 if step > 0 else -1) for each, step in zip(ranges, steps, strict=True)]
        ends = [end if end >= 0 else -size - 1 for end, size in zip(ends, x.shape, strict=True)]
        bounds = [self.constant(values, "int32") for values in ([each.start for each in ranges], ends, steps)]
        return self.emit("STRIDED_SLICE", [x, *bounds], [len(each) for each in ranges])

    def picked(self, x: Tensor, axis: int, indices: Sequence[int] | np.ndarray) -> Tensor:
        """The elements at `indices` on one axis: a slice, if they are evenly spaced."""
        indices = [range(x.shape[axis])[index] for index in indices]
        step = indices[1] - indices[0] if len(indices) > 1 else 1
        if step > 0 and indices == list(run := range(indices[0], indices[-1] + 1, step)):
            return self.sliced(x, axis, run)
        if x.is_constant:
            return moved(x, lambda data: data.take(indices, axis))
        shape = (*x.shape[:axis], len(indices), *x.shape[axis + 1 :])
        return self.emit("GATHER", [x, self.constant(indices, "int32")], shape, axis=axis)

    def joined(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        parts = [part for part in parts if part.size] or parts[:1]
        if all(part.is_constant for part in parts):
            return self.constant(np.concatenate([part.values for part in parts], axis), parts[0].dtype)
        return self.concat(parts, axis) if len(parts) > 1 else parts[0]

    def padded(self, x: Tensor, widths: Sequence[Sequence[int]], value: float = 0.0) -> Tensor:
        if not np.any(widths):
            return x
        if value == 0:
            return self.pad(x, widths)
        shape = [size + sum(width) for size, width in zip(x.shape, widths, strict=True)]
        border = self.constant(x.stored(np.array(value)), x.dtype, x.quantization if x.is_quantized else None)
        return self.emit("PADV2", [x, self.constant(widths, "int32"), border], shape)

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        if x.dtype == dtype:
            return x
        if x.data is not None:
            return self.constant(x.data, dtype)
        return self.unary("CAST", x, self.result(x.shape, dtype), in_data_type=x.dtype, out_data_type=dtype)

    def compared(self, kind: str, a: Operand, b: Operand) -> Tensor:
        a, b = self.constant(a), self.constant(b)
        return self.binary(kind, a, b, self.result(np.broadcast_shapes(a.shape, b.shape), "bool"))

    def selected(self, condition: Tensor, a: Operand, b: Operand) -> Tensor:
        a, b = _narrowed(self.constant(a)), _narrowed(self.constant(b))
        shape = np.broadcast_shapes(condition.shape, a.shape, b.shape)
        return self.emit("SELECT_V2", [condition, a, b], shape, self.result(shape, a.dtype))

    def affine(self, x: Tensor, scale: Operand | None, shift: Operand | None = None) -> Tensor:
        """x * scale + shift, without a part that is absent or would change nothing."""
        for kind, operand, neutral in (("MUL", scale, 1), ("ADD", shift, 0)):
            if operand is None:
                continue
            other = self.constant(operand)
            widens = np.broadcast_shapes(x.shape, other.shape) != x.shape
            if widens or other.data is None or (other.data != neutral).any():
                x = self.binary(kind, x, other)
        return x


def _narrowed(tensor: Tensor) -> Tensor:
    if tensor.data is None or tensor.dtype != "int64":
        return tensor
    return Tensor.constant(tensor.name, np.asarray(tensor.data.clip(_INT32.min, _INT32.max), np.int32))
