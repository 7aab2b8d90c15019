"""Dynamic quantization, which finds a scale for each input as the model runs. The Edge TPU needs them in advance.

So that rounding is left out: the values stay real, with a scale of 1, and the model is a float one with its weights.
"""

import numpy as np

from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.importers.onnx.emitter import Emitter
from edgetpu_pipeline.importers.onnx.handlers import handles, translate
from edgetpu_pipeline.importers.onnx.node import Node
from edgetpu_pipeline.importers.onnx.quantized.linear import MICROSOFT
from edgetpu_pipeline.importers.onnx.quantized.steps import Scaling, dequantized

DYNAMIC = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul")


@handles("DynamicQuantizeLinear", folds=False)
def dynamic_quantize_linear(node: Node, new: Emitter) -> list[Tensor]:
    return [node.input(0), new.constant(1.0), new.constant(0, "uint8")]


@handles("ConvInteger", "MatMulInteger")
def integer_product(node: Node, new: Emitter) -> Tensor:
    """The sums stay float too. The Cast after them then does nothing, and their scale goes into the weights."""
    x = dequantized(node.input(0), Scaling.of(node, None, 2, axis=-2), new)
    weights = _weights(node, Scaling.of(node, None, 3, axis=0 if node.kind == "ConvInteger" else -1), new)
    return translate(node.but(kind=node.kind.removesuffix("Integer"), inputs=(x, weights)), new)[0]


@handles("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(node: Node, new: Emitter) -> Tensor:
    return _product(node, node.input(0), Scaling.of(node, 2, 3, axis=-1), node.optional(4), new)


@handles("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(node: Node, new: Emitter) -> Tensor:
    x = dequantized(node.input(0), Scaling.of(node, 2, 4, axis=-2), new)
    return _product(node, x, Scaling.of(node, 3, 5, axis=-1), node.optional(6), new)


def _product(node: Node, x: Tensor, scaling: Scaling, bias: Tensor | None, new: Emitter) -> Tensor:
    (y,) = translate(node.but(kind="MatMul", domain="", inputs=(x, _weights(node, scaling, new))), new)
    return new.affine(y, None, bias)


def _weights(node: Node, scaling: Scaling, new: Emitter) -> Tensor:
    """With no grid, so that the scale that follows can be folded into them."""
    weights = dequantized(node.input(1), scaling, new)
    return Tensor.constant(weights.name, np.asarray(weights.values, np.float32)) if weights.is_constant else weights
