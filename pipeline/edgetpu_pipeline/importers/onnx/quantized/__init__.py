"""Quantized ONNX, as QDQ or as QOperator. Both become float operators between QUANTIZE and DEQUANTIZE."""
