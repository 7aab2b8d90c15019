"""What a rewrite puts in place of the operator that it matched."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from edgetpu_pipeline.graph import Builder, Operator, Tensor
from edgetpu_pipeline.graph.builder import Operand
from edgetpu_pipeline.graph.qparams import (
    qparams_covering,
    qparams_of_unary,
    quantized_constant,
    quantized_weights,
    same_qparams,
    span_of,
)
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.rewrites.axes import moves_data, resized


class Edit(Builder):
    """New operators, in place of the matched one and of any other whose result they write.

    A rule works in real values, for float and quantized graphs alike. In a quantized graph, constants are quantized,
    and each new tensor gets qparams that hold all that its operands can produce.
    """

    def __init__(self, matched: Operator) -> None:
        super().__init__(matched.origin)
        self.forwarded: dict[Tensor, Tensor] = {}
        self.substituted: dict[Tensor, Tensor] = {}
        self.notices: list[Notice] = []

    def add(self, *operators: Operator) -> Self:
        """Take operators as they are, such as a changed copy of the matched one."""
        self.operators.extend(operators)
        return self

    def forward(self, old: Tensor, new: Tensor) -> Self:
        """Whatever read `old` reads `new`, which has the same values. A graph output keeps its name."""
        self.forwarded[old] = new
        return self

    def substitute(self, old: Tensor, new: Tensor) -> Self:
        """`new` takes the place of `old` in the other operators, and among the graph's inputs and outputs."""
        self.substituted[old] = new
        return self

    def like(self, tensor: Tensor, shape: Sequence[int] | None = None) -> Tensor:
        """A new tensor with the type and the qparams, or the learned range, of another."""
        shape = tensor.shape if shape is None else shape
        return Tensor(self.name("value"), tuple(shape), tensor.dtype, tensor.quantization)

    def spanning(self, tensor: Tensor, low: float, high: float, shape: Sequence[int] | None = None) -> Tensor:
        """A new tensor with the type of another, for values from `low` to `high`."""
        return self.like(tensor, shape).but(quantization=qparams_covering(tensor, low, high))

    def shaped(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """`x` in another shape, with no operator if none is needed."""
        if x.shape == tuple(shape):
            return x
        if x.data is not None:
            return x.but(shape=tuple(shape), data=x.data.reshape(shape))
        return self.reshape(x, shape, self.like(x, shape))

    def permuted(self, x: Tensor, order: Sequence[int], out: Tensor | None = None) -> Tensor:
        """`x` with its axes in another order, by the cheapest means. Only `out` forces an operator."""
        shape = [x.shape[axis] for axis in order]
        if x.data is not None:
            return x.but(shape=shape, data=np.ascontiguousarray(x.data.transpose(order)))
        if moves_data(x.shape, order):
            return self.transpose(x, order, out or self.like(x, shape))
        return self.reshape(x, shape, out) if out else self.shaped(x, shape)

    def sliced(self, x: Tensor, ranges: Sequence[range], out: Tensor | None = None) -> Tensor:
        """The part of `x` that has one range of indices on each axis."""
        shape = [len(each) for each in ranges]
        # An end of -1 would count from the back, so a range that runs down to 0 ends further out.
        ends = [each.stop if each.stop >= 0 else -size - 1 for each, size in zip(ranges, x.shape, strict=True)]
        bounds = ([each.start for each in ranges], ends, [each.step for each in ranges])
        inputs = [x, *(self.constant(values, "int32") for values in bounds)]
        return self.emit("STRIDED_SLICE", inputs, shape, out or self.like(x, shape))

    def gather(self, x: Tensor, indices: Sequence[int] | np.ndarray, axis: int, out: Tensor | None = None) -> Tensor:
        shape = resized(x.shape, axis, len(indices))
        return self.emit("GATHER", [x, self.constant(indices, "int32")], shape, out or self.like(x, shape), axis=axis)

    def with_qparams_of(self, x: Tensor, other: Tensor) -> Tensor:
        """`x` with the scale and zero point of `other`, for kernels that compare or copy stored values."""
        if not other.is_quantized or same_qparams(x, other):
            return x
        if x.is_constant:
            return Tensor.constant(x.name, other.stored(x.values), other.quantization)
        return self.unary("QUANTIZE", x, self.like(other, x.shape))

    def copy(self, x: Tensor, out: Tensor) -> Self:
        """Make `out` the values of `x`, whatever their shapes and qparams."""
        return self.forward(out, self.shaped(self.with_qparams_of(x, out), out.shape))

    def unary(self, kind: str, x: Tensor, out: Tensor | None = None, **options: Any) -> Tensor:
        if out is None and x.is_quantized:
            out = self.like(x).but(quantization=qparams_of_unary(kind, x))
        return super().unary(kind, x, out, **options)

    def binary(self, kind: str, a: Operand, b: Operand, out: Tensor | None = None, activation: str = "NONE") -> Tensor:
        x = next(operand for operand in (a, b) if isinstance(operand, Tensor))
        if not x.is_quantized:
            return super().binary(kind, a, b, out, activation)
        a, b = (each if isinstance(each, Tensor) else quantized_constant(self.constant(each), x) for each in (a, b))
        out = out or self.spanning(x, *span_of(kind, a, b, activation), np.broadcast_shapes(a.shape, b.shape))
        if kind in ("MAXIMUM", "MINIMUM"):
            a, b = self.with_qparams_of(a, out), self.with_qparams_of(b, out)
        return super().binary(kind, a, b, out, activation)

    def scaled(self, x: Tensor, factor: float, out: Tensor | None = None) -> Tensor:
        return x if out is None and factor == 1 else self.binary("MUL", x, factor, out)

    def joined(self, parts: Sequence[Tensor], axis: int, out: Tensor) -> Self:
        """Make `out` the concatenation of `parts`, of which there may be just one."""
        parts = [self.with_qparams_of(part, out) for part in parts]
        if len(parts) == 1:
            return self.copy(parts[0], out)
        shape = resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
        if shape != out.shape:
            return self.copy(self.concat(parts, axis, self.like(out, shape)), out)
        self.concat(parts, axis, out)
        return self

    def weights(self, values: np.ndarray, x: Tensor, axis: int | None = 0) -> Tensor:
        """Weights for an operator that reads `x`. Where they are quantized, `axis` has a scale for each index."""
        weights = self.constant(np.ascontiguousarray(values))
        return quantized_weights(weights, x, axis) if x.is_quantized else weights
