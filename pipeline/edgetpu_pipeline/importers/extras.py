"""The packages that only some formats need."""

from importlib.util import find_spec

from edgetpu_pipeline.errors import ToolError
from edgetpu_pipeline.importers.source import Format, is_pytorch


def require_packages(format: Format) -> None:
    if is_pytorch(format):
        require("A PyTorch model", "torch", "onnx", "onnxruntime", extra="pytorch")
    elif format in ("onnx", "caffe2"):
        require("An ONNX model" if format == "onnx" else "A Caffe2 model", "onnx", "onnxruntime", extra="onnx")


def require(purpose: str, *modules: str, extra: str) -> None:
    """An error that names what is missing, and the extra that brings it. Nothing is imported."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise ToolError(
            f"{purpose} needs {' and '.join(missing)}, which this environment does not have.",
            f"In a clone of edgetpu-pipeline, run: pip install '.[{extra}]'",
        )
