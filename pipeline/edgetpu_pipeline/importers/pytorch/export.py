"""A recipe's PyTorch model as ONNX. A quantized one has a QuantizeLinear and a DequantizeLinear at each rounding."""

from typing import TYPE_CHECKING

from edgetpu_pipeline.importers.extras import require
from edgetpu_pipeline.importers.pytorch.formats import check_code_is_allowed
from edgetpu_pipeline.importers.source import PyTorchFormat
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.support.isolation import isolated

if TYPE_CHECKING:
    from onnx import ModelProto


def export_pytorch(recipe: Recipe, format: PyTorchFormat) -> "ModelProto":
    check_code_is_allowed(recipe, format)
    require("A PyTorch model", "torch", "onnx", extra="pytorch")
    from onnx import ModelProto

    return ModelProto.FromString(isolated(f"Exporting {recipe.model.name}", _export, recipe, format, fresh=True))


def _export(recipe: Recipe, format: PyTorchFormat) -> bytes:
    from edgetpu_pipeline.importers.pytorch.capture.exporter import to_onnx
    from edgetpu_pipeline.importers.pytorch.loading.load import load_model

    return to_onnx(load_model(recipe, format), recipe.source).SerializeToString()
