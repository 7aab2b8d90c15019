"""QuantizeLinear and DequantizeLinear, of which a QDQ model has a pair wherever it rounds."""

from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.importers.onnx.constants import dtype_of
from edgetpu_pipeline.importers.onnx.emitter import Emitter
from edgetpu_pipeline.importers.onnx.handlers import handles
from edgetpu_pipeline.importers.onnx.node import Node
from edgetpu_pipeline.importers.onnx.quantized.steps import Scaling, dequantized, quantized

MICROSOFT = "com.microsoft"


@handles("QuantizeLinear", folds=False)
@handles("QuantizeLinear", domain=MICROSOFT, folds=False)
def quantize_linear(node: Node, new: Emitter) -> Tensor:
    stated = dtype_of(code) if (code := node.get("output_dtype")) else "uint8"
    dtype = zero_point.dtype if (zero_point := node.optional(2)) else stated
    return quantized(node.input(0), Scaling.of(node, 1, 2, node.get("axis", 1)), dtype, new)


@handles("DequantizeLinear", folds=False)
@handles("DequantizeLinear", domain=MICROSOFT, folds=False)
def dequantize_linear(node: Node, new: Emitter) -> Tensor:
    return dequantized(node.input(0), Scaling.of(node, 1, 2, node.get("axis", 1)), new)
