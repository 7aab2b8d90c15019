"""Activation functions, and Softmax."""

import math

from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.importers.onnx.emitter import Emitter
from edgetpu_pipeline.importers.onnx.handlers import handles
from edgetpu_pipeline.importers.onnx.node import Node, UnsupportedError

_PLAIN = {"Relu": "RELU", "Sigmoid": "LOGISTIC", "Tanh": "TANH", "HardSwish": "HARD_SWISH"}
_NAMED_CLAMPS = {(0.0, math.inf): "RELU", (0.0, 6.0): "RELU6", (-1.0, 1.0): "RELU_N1_TO_1"}
_HUGE = 3e38  # Exporters write the largest float for a bound that is absent.
# erf(x) is within 3e-6 of tanh(x * p(x * x)), for this polynomial p. Beyond its reach, erf is 1 in float32.
_ERF_SERIES = (3.2244216e-5, -4.1513908e-4, -4.9682169e-4, 0.10293293, 1.1283582)
_ERF_REACH = 4.0


@handles(*_PLAIN)
def plain(node: Node, new: Emitter) -> Tensor:
    x = node.input(0)
    if node.kind == "Relu" and not x.is_float:
        return new.binary("MAXIMUM", x, new.constant(0, x.dtype, x.quantization))
    return new.unary(_PLAIN[node.kind], x)


@handles("Clip")
def clip(node: Node, new: Emitter) -> Tensor:
    x = node.input(0)
    bounds = [node.optional(1), node.optional(2)]
    if x.is_float and all(bound is None or bound.is_constant for bound in bounds):
        (low,), (high,) = node.listed("min", 1) or [-math.inf], node.listed("max", 2) or [math.inf]
        return clamped(x, low, high, new)
    for kind, bound in zip(("MAXIMUM", "MINIMUM"), bounds, strict=True):
        x = new.binary(kind, x, bound.but(quantization=x.quantization) if bound.is_constant else bound) if bound else x
    return x


def clamped(x: Tensor, low: float, high: float, new: Emitter) -> Tensor:
    low, high = low if low > -_HUGE else -math.inf, high if high < _HUGE else math.inf
    if (low, high) in _NAMED_CLAMPS:
        return new.unary(_NAMED_CLAMPS[low, high], x)
    if low > -math.inf:
        x = new.unary("RELU", x) if low == 0 else new.binary("MAXIMUM", x, low)
    return new.binary("MINIMUM", x, high) if high < math.inf else x


@handles("HardSigmoid")
def hard_sigmoid(node: Node, new: Emitter) -> Tensor:
    # At six times the scale, the clamp is a ReLU6. PyTorch's sixth then gives a factor of just 1.
    slope, middle = (round(6 * node.get(name, default), 6) for name, default in (("alpha", 0.2), ("beta", 0.5)))
    return new.affine(new.unary("RELU6", new.affine(node.input(0), slope, middle)), 1 / 6)


@handles("LeakyRelu")
def leaky_relu(node: Node, new: Emitter) -> Tensor:
    return new.unary("LEAKY_RELU", node.input(0), alpha=node.get("alpha", 0.01))


@handles("PRelu")
def parametric_relu(node: Node, new: Emitter) -> Tensor:
    x, slopes = node.input(0), node.input(1)
    if node.opset < 7 and slopes.rank == 1:
        slopes = new.shaped(slopes, (slopes.size, *[1] * (x.rank - 2)))
    return new.binary("PRELU", x, slopes)


@handles("Elu", "Selu", "Celu")
def exponential_linear(node: Node, new: Emitter) -> Tensor:
    x, is_selu = node.input(0), node.kind == "Selu"
    alpha, gamma = node.get("alpha", 1.6732632 if is_selu else 1.0), node.get("gamma", 1.050701 if is_selu else 1.0)
    if node.kind == "Celu" and alpha > 0:
        return new.affine(new.unary("ELU", new.affine(x, 1 / alpha)), alpha)
    if node.kind == "Celu":
        raise UnsupportedError("has an alpha that is not positive")
    y = new.affine(new.unary("ELU", x), alpha * gamma)
    return y if alpha == 1 else new.binary("ADD", y, new.affine(new.unary("RELU", x), (1 - alpha) * gamma))


@handles("Gelu")
def gelu(node: Node, new: Emitter) -> Tensor:
    return new.unary("GELU", node.input(0), approximate=node.get("approximate") == "tanh")


@handles("Erf")
def erf(node: Node, new: Emitter) -> Tensor:
    """TFLite has none. Inside a GELU, which is where models use it, the rewrites know the whole by its values."""
    x = clamped(node.input(0), -_ERF_REACH, _ERF_REACH, new)
    square = new.binary("MUL", x, x)
    series = new.affine(square, *_ERF_SERIES[:2])
    for coefficient in _ERF_SERIES[2:]:
        series = new.affine(series, square, coefficient)
    return new.unary("TANH", new.binary("MUL", x, series))


@handles("Softplus")
def softplus(node: Node, new: Emitter) -> Tensor:
    x = node.input(0)
    small = new.unary("EXP", new.affine(new.unary("ABS", x), -1.0))  # The plain form overflows.
    return new.binary("ADD", new.unary("RELU", x), new.unary("LOG", new.affine(small, None, 1.0)))


@handles("Mish")
def mish(node: Node, new: Emitter) -> Tensor:
    return new.binary("MUL", node.input(0), new.unary("TANH", softplus(node, new)))


@handles("Softmax", "LogSoftmax")
def softmax(node: Node, new: Emitter) -> Tensor:
    x, axis = node.input(0), node.axis(-1 if node.opset >= 13 else 1)
    kind, options = ("SOFTMAX", {"beta": 1.0}) if node.kind == "Softmax" else ("LOG_SOFTMAX", {})
    if node.opset < 13 and math.prod(x.shape[axis + 1 :]) > 1:  # All the axes from this one on count as one.
        rows = new.shaped(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
        return new.shaped(new.unary(kind, rows, None, **options), x.shape)
    return new.with_axis_moved(new.unary(kind, new.with_axis_moved(x, axis, -1), None, **options), -1, axis)
