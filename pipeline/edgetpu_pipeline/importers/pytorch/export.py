"""Exports a recipe's PyTorch model to ONNX, and runs it for the source parity check, each in a fresh child process.

A quantized model is exported in QDQ form, with a QuantizeLinear and a DequantizeLinear wherever it rounds.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from edgetpu_pipeline.importers.interface import choose_inputs
from edgetpu_pipeline.importers.pytorch.formats import check_code_is_allowed
from edgetpu_pipeline.importers.source import PyTorchFormat
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.support import progress
from edgetpu_pipeline.support.isolation import isolated

if TYPE_CHECKING:
    from onnx import ModelProto

Feeds = Sequence[Sequence[np.ndarray]]


def export_pytorch(recipe: Recipe, format: PyTorchFormat) -> "ModelProto":
    check_code_is_allowed(recipe, format)
    from onnx import ModelProto

    return ModelProto.FromString(isolated(f"Exporting {recipe.model.name}", _export, recipe, format, fresh=True))


def _export(recipe: Recipe, format: PyTorchFormat) -> bytes:
    from edgetpu_pipeline.importers.pytorch.capture.exporter import to_onnx
    from edgetpu_pipeline.importers.pytorch.loading.load import load_model

    return to_onnx(load_model(recipe, format), recipe.source).SerializeToString()


def run_pytorch(recipe: Recipe, format: PyTorchFormat, feeds: Feeds) -> list[tuple[np.ndarray, ...]]:
    """The outputs for each feed. Both are in the imported graph's order, and in the source's layout."""
    check_code_is_allowed(recipe, format)
    return isolated(f"Running {recipe.model.name} in PyTorch", _run, recipe, format, feeds, fresh=True)


def _run(recipe: Recipe, format: PyTorchFormat, feeds: Feeds) -> list[tuple[np.ndarray, ...]]:
    import torch

    from edgetpu_pipeline.importers.pytorch.capture.recorder import record
    from edgetpu_pipeline.importers.pytorch.loading.load import load_model
    from edgetpu_pipeline.importers.pytorch.loading.model import as_array

    model = load_model(recipe, format)
    recording = record(model, recipe.source.outputs)
    ordered = choose_inputs(list(model.examples), recipe.source.inputs)
    fed = [name for name in ordered if name in recording.used_inputs]
    results = []
    for done, feed in enumerate(feeds):
        progress.announce("Running the model in PyTorch", done, len(feeds))
        given = {
            name: torch.tensor(values, dtype=model.examples[name].dtype) for name, values in zip(fed, feed, strict=True)
        }
        outputs = model.run(model.examples | given)
        results.append(tuple(as_array(outputs[name]) for name in recording.outputs))
    return results
