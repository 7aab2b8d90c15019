"""Writes new operators, working out their shapes and filling in their options."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edgetpu_pipeline.graph import schema
from edgetpu_pipeline.graph.model import Graph, Operator
from edgetpu_pipeline.graph.qparams import quantized_bias
from edgetpu_pipeline.graph.tensor import Quantization, Tensor

Operand = Tensor | ArrayLike
Pair = tuple[int, int]


class Builder:
    """Collects operators that all stem from the layer `origin`.

    Each method adds one operator and returns its result. That is `out`, if given; otherwise a new tensor with the type
    and, in a quantized graph, the quantization of the first computed input. Plain arrays become float32 constants.
    """

    def __init__(self, origin: str = "") -> None:
        self.origin = origin
        self.operators: list[Operator] = []
        self._count = 0

    def name(self, role: str) -> str:
        self._count += 1
        return f"{self.origin}/{role}_{self._count}".lstrip("/")

    def constant(self, values: Operand, dtype: str = "float32", quantization: Quantization | None = None) -> Tensor:
        if isinstance(values, Tensor):
            return values
        return Tensor.constant(self.name("constant"), np.asarray(values, dtype), quantization)

    def emit(
        self,
        kind: str,
        inputs: Sequence[Tensor | None],
        shape: Sequence[int],
        out: Tensor | None = None,
        **options: Any,
    ) -> Tensor:
        if out is None:
            present = [tensor for tensor in inputs if tensor is not None]
            like = next((tensor for tensor in present if not tensor.is_constant), present[0])
            quantization = like.quantization if like.is_quantized else None
            out = Tensor(self.name(kind.lower()), tuple(shape), like.dtype, quantization)
        elif out.shape != tuple(shape):
            raise ValueError(f"{kind} gives the shape {tuple(shape)}, but {out.name} has {out.shape}")
        self.append(kind, inputs, (out,), **options)
        return out

    def append(self, kind: str, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor], **options: Any) -> None:
        options = {**schema.default_options(kind), **options}
        origin = self.origin or outputs[0].name
        self.operators.append(Operator(kind, tuple(inputs), tuple(outputs), options, origin))

    def graph(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Graph:
        return Graph(tuple(inputs), tuple(outputs), tuple(self.operators))

    def unary(self, kind: str, x: Tensor, out: Tensor | None = None, **options: Any) -> Tensor:
        return self.emit(kind, [x], x.shape, out, **options)

    def binary(self, kind: str, a: Operand, b: Operand, out: Tensor | None = None, activation: str = "NONE") -> Tensor:
        a, b = self.constant(a), self.constant(b)
        options = {} if activation == "NONE" else {"fused_activation_function": activation}
        return self.emit(kind, [a, b], np.broadcast_shapes(a.shape, b.shape), out, **options)

    def conv(
        self,
        x: Tensor,
        weights: Operand,
        bias: Operand | None = None,
        *,
        depthwise: bool = False,
        stride: Pair = (1, 1),
        dilation: Pair = (1, 1),
        padding: str = "SAME",
        activation: str = "NONE",
        out: Tensor | None = None,
    ) -> Tensor:
        """Weights are (out, height, width, in), or (1, height, width, out) if `depthwise`."""
        weights = self.constant(weights)
        channels = weights.shape[3 if depthwise else 0]
        window = [(size - 1) * rate + 1 for size, rate in zip(weights.shape[1:3], dilation, strict=True)]
        return self.emit(
            "DEPTHWISE_CONV_2D" if depthwise else "CONV_2D",
            [x, weights, self._bias(bias, x, weights, channels)],
            (x.shape[0], *_windows(x, window, stride, padding), channels),
            out,
            padding=padding,
            stride_h=stride[0],
            stride_w=stride[1],
            dilation_h_factor=dilation[0],
            dilation_w_factor=dilation[1],
            fused_activation_function=activation,
            **({"depth_multiplier": channels // x.shape[3]} if depthwise else {}),
        )

    def transpose_conv(
        self,
        x: Tensor,
        weights: Operand,
        bias: Operand | None = None,
        *,
        stride: Pair = (2, 2),
        padding: str = "SAME",
        activation: str = "NONE",
        out: Tensor | None = None,
    ) -> Tensor:
        """Weights are (out, height, width, in)."""
        weights = self.constant(weights)
        sizes = [
            size * step + (0 if padding == "SAME" else max(window - step, 0))
            for size, window, step in zip(x.shape[1:3], weights.shape[1:3], stride, strict=True)
        ]
        shape = out.shape if out else (x.shape[0], *sizes, weights.shape[0])
        inputs = [self.constant(shape, "int32"), weights, x, *([] if bias is None else [self.constant(bias)])]
        options = {"stride_h": stride[0], "stride_w": stride[1], "fused_activation_function": activation}
        return self.emit("TRANSPOSE_CONV", inputs, shape, out, padding=padding, **options)

    def dense(
        self,
        x: Tensor,
        weights: Operand,
        bias: Operand | None = None,
        *,
        activation: str = "NONE",
        out: Tensor | None = None,
    ) -> Tensor:
        """Weights are (out, in). The result has rank 2."""
        weights = self.constant(weights)
        units, depth = weights.shape
        inputs = [x, weights, self._bias(bias, x, weights, units)]
        return self.emit("FULLY_CONNECTED", inputs, (x.size // depth, units), out, fused_activation_function=activation)

    def pool(
        self, kind: str, x: Tensor, window: Pair, stride: Pair, padding: str = "VALID", out: Tensor | None = None
    ) -> Tensor:
        shape = (x.shape[0], *_windows(x, window, stride, padding), x.shape[3])
        options = {"filter_height": window[0], "filter_width": window[1], "stride_h": stride[0], "stride_w": stride[1]}
        return self.emit(kind, [x], shape, out, padding=padding, **options)

    def reduce(
        self, kind: str, x: Tensor, axes: Sequence[int], keep_dims: bool = True, out: Tensor | None = None
    ) -> Tensor:
        reduced = {axis % x.rank for axis in axes}
        shape = [1 if axis in reduced else n for axis, n in enumerate(x.shape) if keep_dims or axis not in reduced]
        return self.emit(kind, [x, self.constant(axes, "int32")], shape, out, keep_dims=keep_dims)

    def reshape(self, x: Tensor, shape: Sequence[int], out: Tensor | None = None) -> Tensor:
        return self.emit("RESHAPE", [x, self.constant(shape, "int32")], shape, out)

    def transpose(self, x: Tensor, order: Sequence[int], out: Tensor | None = None) -> Tensor:
        return self.emit("TRANSPOSE", [x, self.constant(order, "int32")], [x.shape[axis] for axis in order], out)

    def concat(self, parts: Sequence[Tensor], axis: int, out: Tensor | None = None) -> Tensor:
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.emit("CONCATENATION", parts, shape, out, axis=axis % len(shape))

    def pad(self, x: Tensor, widths: Sequence[Sequence[int]], out: Tensor | None = None) -> Tensor:
        shape = [size + sum(width) for size, width in zip(x.shape, widths, strict=True)]
        return self.emit("PAD", [x, self.constant(widths, "int32")], shape, out)

    def slice(self, x: Tensor, axis: int, start: int, stop: int, out: Tensor | None = None) -> Tensor:
        begin, end, shape = [0] * x.rank, list(x.shape), list(x.shape)
        begin[axis], end[axis], shape[axis] = start, stop, stop - start
        bounds = [self.constant(values, "int32") for values in (begin, end, [1] * x.rank)]
        return self.emit("STRIDED_SLICE", [x, *bounds], shape, out)

    def resize(self, kind: str, x: Tensor, size: Pair, out: Tensor | None = None, **options: bool) -> Tensor:
        return self.emit(kind, [x, self.constant(size, "int32")], (x.shape[0], *size, x.shape[3]), out, **options)

    def _bias(self, bias: Operand | None, x: Tensor, weights: Tensor, channels: int) -> Tensor:
        """Old kernels need a bias. Real values are quantized at the scale of the input times the weights."""
        if isinstance(bias, Tensor):
            return bias
        values = np.zeros(channels) if bias is None else np.asarray(bias)
        if not (x.is_quantized and weights.quantization):
            return self.constant(values)
        return quantized_bias(self.name("constant"), values, x, weights)


def _windows(x: Tensor, window: Sequence[int], stride: Pair, padding: str) -> list[int]:
    """How many times a window fits along the height and the width."""
    return [
        -(-(size if padding == "SAME" else size - extent + 1) // step)
        for size, extent, step in zip(x.shape[1:3], window, stride, strict=True)
    ]
