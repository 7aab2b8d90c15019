"""The formats of a source model, the optional packages that each needs, and what every importer returns."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal, TypeGuard, get_args

from edgetpu_pipeline.errors import ToolError
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.records.base import Notice

TensorFlowFormat = Literal["saved_model", "keras", "h5", "graph_def"]
PyTorchFormat = Literal["pt2", "torchscript", "torch_function", "torch_pickle", "ultralytics", "timm", "transformers"]
Format = Literal[TensorFlowFormat, PyTorchFormat, "tflite", "onnx", "caffe2"]

TENSORFLOW_FORMATS = get_args(TensorFlowFormat)
PYTORCH_FORMATS = get_args(PyTorchFormat)
READ_AS_ONNX = ("onnx", "caffe2", *PYTORCH_FORMATS)
RUN_USERS_CODE = ("torch_function", "torch_pickle")
MODEL_FOLDERS = ("timm", "transformers")

# What our PyTorch loaders note in the metadata of the ONNX that they export.
PREPROCESS_KEY, CLASS_NAMES_KEY, UNTRAINED_KEY = "pipeline.preprocess", "pipeline.class_names", "pipeline.untrained"


def is_pytorch(format: Format) -> TypeGuard[PyTorchFormat]:
    return format in PYTORCH_FORMATS


@dataclass(frozen=True)
class Source:
    """The user's model, with static shapes.

    `reference` is what accuracy is compared with. That is `graph` itself, except after quantization-aware
    training (QAT): that reference still rounds as in training, while `graph` only notes the ranges.
    `preprocess` (as recipe keys) and `class_names` hold what the file itself states. `batch` is the one that the
    source itself takes, where that had to become 1.
    """

    graph: Graph
    reference: Graph
    format: Format
    quantized: bool
    notices: tuple[Notice, ...] = ()
    preprocess: tuple[tuple[str, str], ...] = ()
    class_names: tuple[str, ...] = ()
    as_exported: "Source | None" = None  # Before --size changed a fixed graph. Its framework can run only this.
    batch: int = 1


def require_packages(format: Format) -> None:
    if is_pytorch(format):
        require("A PyTorch model", "torch", "onnx", "onnxruntime", extra="pytorch")
        if format in MODEL_FOLDERS and find_spec(format) is None:
            raise ToolError(
                f"This model folder needs {format}, which this environment does not have.", f"Run: pip install {format}"
            )
    elif format in ("onnx", "caffe2"):
        require("An ONNX model" if format == "onnx" else "A Caffe2 model", "onnx", "onnxruntime", extra="onnx")


def require(purpose: str, *modules: str, extra: str) -> None:
    """Raise an error that names any missing module and the extra that installs it. Nothing is imported."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise ToolError(
            f"{purpose} needs {' and '.join(missing)}, which this environment does not have.",
            f"In a clone of edgetpu-pipeline, run: pip install '.[{extra}]'",
        )
