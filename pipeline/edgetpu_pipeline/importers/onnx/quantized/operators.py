"""The quantized ONNX operators. Importing this module enters them in the table of handlers.

A QDQ model has a QuantizeLinear and a DequantizeLinear wherever it rounds.

A QOperator node is its float operator, on dequantized inputs and with a quantized result. Each of its inputs comes as
three: the integers, the scale and the zero point.

Dynamic quantization finds a scale for each input as the model runs, but the Edge TPU needs scales in advance. So that
rounding is left out: the values stay real, with a scale of 1, and the model becomes a float one with its weights.
"""

from collections.abc import Sequence

import numpy as np

from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.importers.onnx.constants import dtype_of
from edgetpu_pipeline.importers.onnx.emitter import Emitter
from edgetpu_pipeline.importers.onnx.handlers import handles, translate
from edgetpu_pipeline.importers.onnx.node import Node
from edgetpu_pipeline.importers.onnx.quantized.scaling import Scaling, dequantized, quantized

_MICROSOFT = "com.microsoft"

_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool", "ReduceMean")
_OPSET = 13  # Whose attributes onnxruntime's own operators have, unless they state another.

DYNAMIC = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul")


@handles("QuantizeLinear", folds=False)
@handles("QuantizeLinear", domain=_MICROSOFT, folds=False)
def quantize_linear(node: Node, new: Emitter) -> Tensor:
    stated = dtype_of(code) if (code := node.get("output_dtype")) else "uint8"
    dtype = zero_point.dtype if (zero_point := node.optional(2)) else stated
    return quantized(node.input(0), Scaling.of(node, 1, 2, node.get("axis", 1)), dtype, new)


@handles("DequantizeLinear", folds=False)
@handles("DequantizeLinear", domain=_MICROSOFT, folds=False)
def dequantize_linear(node: Node, new: Emitter) -> Tensor:
    return dequantized(node.input(0), Scaling.of(node, 1, 2, node.get("axis", 1)), new)


@handles("QLinearConv")
@handles("QLinearConv", domain=_MICROSOFT)
def conv(node: Node, new: Emitter) -> Tensor:
    inputs = [_real(node, 0, new), _real(node, 3, new, axis=0), _bias(node, 8, new)]
    return _stored(node, 6, _in_float(node, inputs, new), new)


@handles("QLinearMatMul")
@handles("QLinearAdd", "QLinearMul", domain=_MICROSOFT)
def binary(node: Node, new: Emitter) -> Tensor:
    inputs = [_real(node, 0, new, axis=-2), _real(node, 3, new, axis=-1)]
    return _stored(node, 6, _in_float(node, inputs, new), new)


@handles(*(f"QLinear{kind}" for kind in _UNARY), domain=_MICROSOFT)
def unary(node: Node, new: Emitter) -> Tensor:
    return _stored(node, 3, _in_float(node, [_real(node, 0, new)], new), new)


@handles("QLinearConcat", domain=_MICROSOFT)
def concat(node: Node, new: Emitter) -> Tensor:
    parts = [_real(node, position, new) for position in range(2, len(node.inputs), 3)]
    return _stored(node, 0, _in_float(node, parts, new), new)


@handles("QLinearWhere", domain=_MICROSOFT)
def where(node: Node, new: Emitter) -> Tensor:
    return _stored(node, 7, _in_float(node, [node.input(0), _real(node, 1, new), _real(node, 4, new)], new), new)


@handles("QGemm", domain=_MICROSOFT)
def gemm(node: Node, new: Emitter) -> Tensor:
    """Its bias is added to the products before alpha scales them. With no scale for its result, that is float."""
    weights = _real(node, 3, new, axis=0 if node.get("transB") else 1)
    plain = node.but(kind="Gemm", attributes={**node.attributes, "beta": node.get("alpha", 1.0)})
    y = _in_float(plain, [_real(node, 0, new), weights, _bias(node, 6, new)], new)
    return _stored(node, 7, y, new) if node.optional(7) else y


def _real(node: Node, position: int, new: Emitter, axis: int = 0) -> Tensor:
    return dequantized(node.input(position), Scaling.of(node, position + 1, position + 2, axis), new)


def _stored(node: Node, scale_at: int, y: Tensor, new: Emitter) -> Tensor:
    """An absent zero point leaves the result in the type of the first input."""
    dtype = (node.optional(scale_at + 1) or node.input(0)).dtype
    return quantized(y, Scaling.of(node, scale_at, scale_at + 1), dtype, new)


def _bias(node: Node, position: int, new: Emitter) -> Tensor | None:
    """The scale of a bias is the input's scale times that of the weights."""
    if (bias := node.optional(position)) is None:
        return None
    scales = node.constant(1, "scale").ravel() * node.constant(4, "scale").ravel()
    return dequantized(bias, Scaling(scales, np.zeros(scales.shape, int), axis=-1), new)


def _in_float(node: Node, inputs: Sequence[Tensor | None], new: Emitter) -> Tensor:
    first, *others = inputs
    assert first
    is_turned = node.get("channels_last")
    operands = (new.with_axis_moved(first, -1, 1) if is_turned else first, *others)
    kind, opset = node.kind.removeprefix("QLinear"), node.get("opset", _OPSET)
    (y,) = translate(node.but(kind=kind, domain="", opset=opset, inputs=operands), new)
    return new.with_axis_moved(y, 1, -1) if is_turned else y


@handles("DynamicQuantizeLinear", folds=False)
def dynamic_quantize_linear(node: Node, new: Emitter) -> list[Tensor]:
    return [node.input(0), new.constant(1.0), new.constant(0, "uint8")]


@handles("ConvInteger", "MatMulInteger")
def integer_product(node: Node, new: Emitter) -> Tensor:
    """The sums stay float too. The Cast after them then does nothing, and their scale goes into the weights."""
    x = dequantized(node.input(0), Scaling.of(node, None, 2, axis=-2), new)
    weights = _weights(node, Scaling.of(node, None, 3, axis=0 if node.kind == "ConvInteger" else -1), new)
    return translate(node.but(kind=node.kind.removesuffix("Integer"), inputs=(x, weights)), new)[0]


@handles("DynamicQuantizeMatMul", domain=_MICROSOFT)
def dynamic_quantize_matmul(node: Node, new: Emitter) -> Tensor:
    return _product(node, node.input(0), Scaling.of(node, 2, 3, axis=-1), node.optional(4), new)


@handles("MatMulIntegerToFloat", domain=_MICROSOFT)
def matmul_integer_to_float(node: Node, new: Emitter) -> Tensor:
    x = dequantized(node.input(0), Scaling.of(node, 2, 4, axis=-2), new)
    return _product(node, x, Scaling.of(node, 3, 5, axis=-1), node.optional(6), new)


def _product(node: Node, x: Tensor, scaling: Scaling, bias: Tensor | None, new: Emitter) -> Tensor:
    (y,) = translate(node.but(kind="MatMul", domain="", inputs=(x, _weights(node, scaling, new))), new)
    return new.affine(y, None, bias)


def _weights(node: Node, scaling: Scaling, new: Emitter) -> Tensor:
    """The weights have no qparams, so that the scale that follows can be folded into them."""
    weights = dequantized(node.input(1), scaling, new)
    return Tensor.constant(weights.name, np.asarray(weights.values, np.float32)) if weights.is_constant else weights
