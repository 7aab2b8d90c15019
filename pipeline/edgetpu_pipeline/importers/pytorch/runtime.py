"""Runs a recipe's PyTorch model in PyTorch itself, for parity."""

from collections.abc import Sequence

import numpy as np

from edgetpu_pipeline.importers.extras import require
from edgetpu_pipeline.importers.interface import choose_inputs
from edgetpu_pipeline.importers.pytorch.formats import check_code_is_allowed
from edgetpu_pipeline.importers.source import PyTorchFormat
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.support import progress
from edgetpu_pipeline.support.isolation import isolated

Feeds = Sequence[Sequence[np.ndarray]]


def run_pytorch(recipe: Recipe, format: PyTorchFormat, feeds: Feeds) -> list[tuple[np.ndarray, ...]]:
    """The outputs for each feed. Both are in the imported graph's order, and in the source's layout."""
    check_code_is_allowed(recipe, format)
    require("A PyTorch model", "torch", extra="pytorch")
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
