"""Importing this enters the quantized operators in the table of handlers."""

from edgetpu_pipeline.importers.onnx.quantized import dynamic, linear, qoperators  # noqa: F401
