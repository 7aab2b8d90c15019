"""Runs a recipe's PyTorch model in PyTorch itself, for parity."""

from collections.abc import Sequence

import numpy as np

from edgetpu_pipeline import progress
from edgetpu_pipeline.importers.extras import require
from edgetpu_pipeline.importers.interface import choose_inputs, choose_outputs
from edgetpu_pipeline.importers.pytorch.formats import check_code_is_allowed
from edgetpu_pipeline.importers.source import PyTorchFormat
from edgetpu_pipeline.isolation import isolated
from edgetpu_pipeline.recipe import Recipe

Feeds = Sequence[Sequence[np.ndarray]]


def run_pytorch(recipe: Recipe, format: PyTorchFormat, feeds: Feeds) -> list[tuple[np.ndarray, ...]]:
    """The outputs for each feed. Both are in the imported graph's order, and in the source's layout."""
    check_code_is_allowed(recipe, format)
    require("A PyTorch model", "torch", extra="pytorch")
    return isolated(f"Running {recipe.model.name} in PyTorch", _run, recipe, format, feeds, fresh=True)


def _run(recipe: Recipe, format: PyTorchFormat, feeds: Feeds) -> list[tuple[np.ndarray, ...]]:
    import torch

    from edgetpu_pipeline.importers.pytorch.loading.load import load_model

    model = load_model(recipe, format)
    input_names = choose_inputs(list(model.examples), recipe.source.inputs)
    results = []
    for done, feed in enumerate(feeds):
        progress.announce("Running the model in PyTorch", done, len(feeds))
        arrays = dict(zip(input_names, feed, strict=True))
        outputs = model.run(
            {name: torch.tensor(arrays[name], dtype=like.dtype) for name, like in model.examples.items()}
        )
        chosen = (outputs[name] for name in choose_outputs(list(outputs), recipe.source.outputs))
        results.append(
            tuple((output.dequantize() if output.is_quantized else output).numpy().copy() for output in chosen)
        )
    return results
