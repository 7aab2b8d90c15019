"""QOperator nodes. Each is its float operator, on dequantized inputs and with a quantized result.

An input comes as three: its steps, its scale and its zero point.
"""

from collections.abc import Sequence

import numpy as np

from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.importers.onnx.emitter import Emitter
from edgetpu_pipeline.importers.onnx.handlers import handles, translate
from edgetpu_pipeline.importers.onnx.node import Node
from edgetpu_pipeline.importers.onnx.quantized.linear import MICROSOFT
from edgetpu_pipeline.importers.onnx.quantized.steps import Scaling, dequantized, quantized

_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool", "ReduceMean")
_OPSET = 13  # Whose attributes onnxruntime's own operators have, unless they state another.


@handles("QLinearConv")
@handles("QLinearConv", domain=MICROSOFT)
def conv(node: Node, new: Emitter) -> Tensor:
    inputs = [_real(node, 0, new), _real(node, 3, new, axis=0), _bias(node, 8, new)]
    return _stored(node, 6, _in_float(node, inputs, new), new)


@handles("QLinearMatMul")
@handles("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def binary(node: Node, new: Emitter) -> Tensor:
    inputs = [_real(node, 0, new, axis=-2), _real(node, 3, new, axis=-1)]
    return _stored(node, 6, _in_float(node, inputs, new), new)


@handles(*(f"QLinear{kind}" for kind in _UNARY), domain=MICROSOFT)
def unary(node: Node, new: Emitter) -> Tensor:
    return _stored(node, 3, _in_float(node, [_real(node, 0, new)], new), new)


@handles("QLinearConcat", domain=MICROSOFT)
def concat(node: Node, new: Emitter) -> Tensor:
    parts = [_real(node, position, new) for position in range(2, len(node.inputs), 3)]
    return _stored(node, 0, _in_float(node, parts, new), new)


@handles("QLinearWhere", domain=MICROSOFT)
def where(node: Node, new: Emitter) -> Tensor:
    return _stored(node, 7, _in_float(node, [node.input(0), _real(node, 1, new), _real(node, 4, new)], new), new)


@handles("QGemm", domain=MICROSOFT)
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
    """It counts in steps of the input's scale times the weights'."""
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
