"""The qparams (scale and zero point) of 8-bit tensors, and those that follow from them with no data."""

import numpy as np

from edgetpu_pipeline.graph.tensor import Quantization, Tensor

Span = tuple[float, float]

ACTIVATION_SPANS: dict[str, Span] = {
    "NONE": (-np.inf, np.inf),
    "RELU": (0.0, np.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
}
_ARITHMETIC = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply, "MAXIMUM": np.maximum, "MINIMUM": np.minimum}
_LARGEST_WEIGHT = 127
MAY_HIDE_A_RELU = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD")

_LOWEST = {"int8": -128, "uint8": 0}


def is_8_bit(tensor: Tensor) -> bool:
    return tensor.is_quantized and tensor.dtype in _LOWEST


def same_qparams(a: Tensor, b: Tensor) -> bool:
    return (a.dtype, a.quantization) == (b.dtype, b.quantization)


def retyped(tensor: Tensor, dtype: str) -> Tensor:
    """A tensor for the same real values in the other 8-bit type. The two differ by 128."""
    assert tensor.quantization
    shift = _LOWEST[dtype] - _LOWEST[tensor.dtype]
    if not shift:
        return tensor
    grid = Quantization.of(tensor.quantization.scale, tensor.quantization.zero_point + shift)
    data = None if tensor.data is None else (tensor.data.astype("int16") + shift).astype(dtype)
    return tensor.but(dtype=dtype, quantization=grid, data=data)


def hidden_relu(low: float, high: float) -> str | None:
    """The activation whose work a grid from `low` to `high` does, so that a converter may have dropped it."""
    return None if low else "RELU6" if abs(high - 6) < 0.002 else "RELU"


def span(tensor: Tensor) -> Span:
    """The lowest and highest value that a tensor can hold."""
    if tensor.is_constant:
        return float(tensor.values.min()), float(tensor.values.max())
    if not tensor.is_quantized:
        return ACTIVATION_SPANS["NONE"]
    limits = np.iinfo(tensor.dtype)
    low, high = tensor.real(np.array([limits.min, limits.max]))
    return float(low), float(high)


def span_of(kind: str, a: Tensor, b: Tensor, activation: str = "NONE") -> Span:
    corners = _ARITHMETIC[kind].outer(span(a), span(b))
    if kind == "MUL" and a is b:
        corners = np.append(corners.diagonal(), 0)
    corners = np.clip(corners, *ACTIVATION_SPANS[activation])
    return float(corners.min()), float(corners.max())


def qparams_covering(like: Tensor, low: float, high: float) -> Quantization | None:
    return Quantization.covering(low, high, like.dtype) if like.is_quantized else None


def qparams_of_unary(kind: str, x: Tensor) -> Quantization | None:
    lowest = np.iinfo(x.dtype).min
    if kind in ("LOGISTIC", "SOFTMAX"):  # The kernels insist on these two grids.
        return Quantization.of(1 / 256, lowest)
    if kind == "TANH":
        return Quantization.of(1 / 128, lowest + 128)
    if kind == "RSQRT" and x.quantization:
        return qparams_covering(x, 0, max(span(x)[0], x.quantization.scale) ** -0.5)
    if kind in ACTIVATION_SPANS:
        return qparams_covering(x, *np.clip(span(x), *ACTIVATION_SPANS[kind]))
    return x.quantization


def quantized_constant(real: Tensor, like: Tensor) -> Tensor:
    grid = Quantization.covering(*span(real), like.dtype)
    return Tensor.constant(real.name, grid.quantize(real.values, like.dtype), grid)


def quantized_weights(real: Tensor, x: Tensor, axis: int | None) -> Tensor:
    """Symmetric weights in the type of `x`. The old uint8 kernels know one scale only."""
    values = real.values
    if x.dtype == "uint8" or axis is None:
        grid = Quantization.of(_weight_scale(values), 128 if x.dtype == "uint8" else 0)
    else:
        scales = tuple(_weight_scale(channel) for channel in np.moveaxis(values, axis, 0))
        grid = Quantization(scales, (0,) * len(scales), axis)
    return Tensor.constant(real.name, grid.quantize(values, x.dtype), grid)


def _weight_scale(values: np.ndarray) -> float:
    """The finest scale that holds the values, or one that holds them exactly if all are multiples of the smallest."""
    sizes = np.abs(values[values != 0])
    if not sizes.size:
        return 1 / _LARGEST_WEIGHT
    multiples = sizes / sizes.min()
    if multiples.max() <= _LARGEST_WEIGHT and np.allclose(multiples, np.rint(multiples)):
        return float(sizes.min() / (_LARGEST_WEIGHT // round(multiples.max())))
    return float(sizes.max() / _LARGEST_WEIGHT)
