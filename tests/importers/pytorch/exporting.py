"""Exports models for the tests. This imports torch, so only a child process may import it."""

import pickle
import sys
from pathlib import Path

import torch

from edgetpu_pipeline.errors import PipelineError
from edgetpu_pipeline.importers.pytorch.capture.exporter import to_onnx
from edgetpu_pipeline.importers.pytorch.formats import check_code_is_allowed, identify_pytorch
from edgetpu_pipeline.importers.pytorch.loading.load import load_model
from edgetpu_pipeline.importers.pytorch.loading.model import as_array
from tests.helpers.sources import recipe_for
from tests.importers.pytorch.nets import SHAPE
from tests.importers.pytorch.outcomes import Export

FOLDER = Path(sys.argv[1])
SHAPED = {"input_shapes": {"": SHAPE}}


def export(model, original=None, **source):
    """An Export, or the error. The expected outputs are those of `original`, or else of the model as it is loaded."""
    recipe = recipe_for(model, **source)
    try:
        format = identify_pytorch(recipe.model)
        check_code_is_allowed(recipe, format)
        loaded = load_model(recipe, format)
        exported = to_onnx(loaded, recipe.source)
    except PipelineError as error:
        return error
    inputs = {name: torch.randn(example.shape) for name, example in loaded.examples.items()}
    outputs = {"output": original(*inputs.values())} if original else loaded.run(inputs)
    return Export(exported, *({name: as_array(tensor) for name, tensor in each.items()} for each in (inputs, outputs)))


def export_made_by(function, original=None, **source):
    sys.modules["__main__"].make = function
    return export("__main__:make", original, **source)


def save(outcomes):
    (FOLDER / "outcomes.pickle").write_bytes(pickle.dumps(outcomes))
