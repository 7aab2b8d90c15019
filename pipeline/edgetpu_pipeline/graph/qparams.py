"""The qparams (scale and zero point) of 8-bit tensors, and those that follow from them with no data."""

import numpy as np

from edgetpu_pipeline.graph.kernels import KERNELS
from edgetpu_pipeline.graph.tensor import Quantization, Tensor

Span = tuple[float, float]

ACTIVATION_SPANS: dict[str, Span] = {
    "NONE": (-np.inf, np.inf),
    "RELU": (0.0, np.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
}
_ARITHMETIC = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply, "MAXIMUM": np.maximum, "MINIMUM": np.minimum}

MAX_WEIGHT = 127
MAX_BIAS = 2**30  # Half of the int32 accumulator. The other half is for the sum of products.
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
    qparams = Quantization.of(tensor.quantization.scale, tensor.quantization.zero_point + shift)
    data = None if tensor.data is None else (tensor.data.astype("int16") + shift).astype(dtype)
    return tensor.but(dtype=dtype, quantization=qparams, data=data)


def hidden_relu(low: float, high: float) -> str | None:
    """The ReLU that a converter may have dropped, because an output range of `low` to `high` clamps as it does."""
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
    """The qparams for the result of an operator on `x`: those that its kernel dictates, or else ones that hold it."""
    if kind in KERNELS and (fixed := KERNELS[kind].output_qparams):
        return Quantization.of(fixed.scale, fixed.zero_point + np.iinfo(x.dtype).min - _LOWEST["int8"])
    if kind == "RSQRT" and x.quantization:
        return qparams_covering(x, 0, max(span(x)[0], x.quantization.scale) ** -0.5)
    if kind in ACTIVATION_SPANS:
        return qparams_covering(x, *np.clip(span(x), *ACTIVATION_SPANS[kind]))
    return x.quantization


def quantized_constant(real: Tensor, like: Tensor) -> Tensor:
    return Tensor.quantized(real.name, real.values, Quantization.covering(*span(real), like.dtype), like.dtype)


def quantized_weights(real: Tensor, x: Tensor, axis: int | None) -> Tensor:
    """Symmetric weights in the type of `x`. The old uint8 kernels know one scale only."""
    values = real.values
    if x.dtype == "uint8" or axis is None:
        qparams = Quantization.of(_weight_scale(values), 128 if x.dtype == "uint8" else 0)
    else:
        qparams = Quantization.symmetric(map(_weight_scale, np.moveaxis(values, axis, 0)), axis)
    return Tensor.quantized(real.name, values, qparams, x.dtype)


def product_scales(x: Tensor, weights: Tensor) -> np.ndarray:
    """The scales of a layer's int32 accumulator, which its bias must have too."""
    assert x.quantization and weights.quantization
    return x.quantization.scale * np.array(weights.quantization.scales)


def quantized_bias(name: str, values: np.ndarray, x: Tensor, weights: Tensor) -> Tensor:
    return Tensor.quantized(name, values, Quantization.symmetric(product_scales(x, weights)), "int32")


def _weight_scale(values: np.ndarray) -> float:
    """The finest scale that holds the values, or one that holds them exactly if all are multiples of the smallest."""
    sizes = np.abs(values[values != 0])
    if not sizes.size:
        return 1 / MAX_WEIGHT
    multiples = sizes / sizes.min()
    if multiples.max() <= MAX_WEIGHT and np.allclose(multiples, np.rint(multiples)):
        return float(sizes.min() / (MAX_WEIGHT // round(multiples.max())))
    return float(sizes.max() / MAX_WEIGHT)
