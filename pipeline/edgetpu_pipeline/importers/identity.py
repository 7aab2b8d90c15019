"""A hash of all the files that a model is made of."""

from pathlib import Path

from edgetpu_pipeline.importers.caffe2.files import caffe2_files
from edgetpu_pipeline.importers.formats import SAVED_MODEL_FILES, identify
from edgetpu_pipeline.importers.pytorch.formats import pytorch_files
from edgetpu_pipeline.importers.source import Format, is_pytorch, require_packages
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.support.cache import fingerprint
from edgetpu_pipeline.support.files import sha256_of_path
from edgetpu_pipeline.support.watch import Watch

_SAVED_MODEL_PARTS = (*SAVED_MODEL_FILES, "variables", "assets")


def model_hash(recipe: Recipe, watch: Watch | None = None) -> str:
    """A model in one file has that file's SHA-256. Anything that is not a model raises an error."""
    format = identify(recipe.model)
    require_packages(format)
    parts = _parts(recipe, format)
    return watch.hashed(parts, lambda: _digest(parts, format)) if watch else _digest(parts, format)


def _digest(parts: tuple[Path, ...], format: Format) -> str:
    if len(parts) == 1 and format != "saved_model":
        return sha256_of_path(parts[0])
    return fingerprint([(part.name, sha256_of_path(part)) for part in parts])


def _parts(recipe: Recipe, format: Format) -> tuple[Path, ...]:
    """Only the model's own files count, since samples, and the build itself, may lie in its folder too."""
    model = recipe.model
    if format == "saved_model":
        folder = model if model.is_dir() else model.parent
        return tuple(folder / name for name in _SAVED_MODEL_PARTS if (folder / name).exists())
    if format == "onnx":
        from edgetpu_pipeline.importers.onnx.file import onnx_files

        return onnx_files(model)
    if format == "caffe2":
        return caffe2_files(model)
    if is_pytorch(format):
        return pytorch_files(recipe)
    return (model,)
