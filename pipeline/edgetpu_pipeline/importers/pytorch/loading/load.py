"""Loads a recipe's model in whatever form, with a quantized engine that computes it faithfully."""

import random

import numpy as np
import torch

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.pytorch.loading.exported import load_exported
from edgetpu_pipeline.importers.pytorch.loading.inference import EXACT_ENGINE, engines
from edgetpu_pipeline.importers.pytorch.loading.model import TorchModel
from edgetpu_pipeline.importers.pytorch.loading.model_folders import load_timm, load_transformers
from edgetpu_pipeline.importers.pytorch.loading.modules import load_from_function, load_pickled
from edgetpu_pipeline.importers.pytorch.loading.scripted import load_scripted
from edgetpu_pipeline.importers.pytorch.loading.yolo import load_ultralytics
from edgetpu_pipeline.importers.source import PyTorchFormat
from edgetpu_pipeline.recipe import Recipe

_LOADERS = {
    "pt2": load_exported,
    "torchscript": load_scripted,
    "torch_function": load_from_function,
    "torch_pickle": load_pickled,
    "ultralytics": load_ultralytics,
    "timm": load_timm,
    "transformers": load_transformers,
}


def load_model(recipe: Recipe, format: PyTorchFormat) -> TorchModel:
    if recipe.source.weights and format not in ("torch_function", "torch_pickle"):
        raise InputError(f"{recipe.model} holds its own weights.", "Leave out --weights.")
    torch.backends.mha.set_fastpath_enabled(False)  # It makes a whole transformer layer one opaque operator.
    preferred, *others = engines()
    try:
        return _load(recipe, format, preferred)
    except InputError as error:
        if not others or EXACT_ENGINE not in str(error.__cause__).lower():
            raise
    return _load(recipe, format, others[0])  # QNNPACK refuses some layers, and extreme ratios of scales.


def _load(recipe: Recipe, format: PyTorchFormat, engine: str) -> TorchModel:
    torch.backends.quantized.engine = engine
    # The export and the source parity check each load the model, and must get the same one.
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    model = _LOADERS[format](recipe)
    model.run({name: example.clone() for name, example in model.examples.items()})
    return model
