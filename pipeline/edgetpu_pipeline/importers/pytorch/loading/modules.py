"""Models that are Python objects: made by a user's function or class, or unpickled."""

import inspect
import runpy
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from edgetpu_pipeline.data.user_code import blaming, load_function
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.pytorch.loading.inference import put_in_eval_mode, repack_weights
from edgetpu_pipeline.importers.pytorch.loading.model import TorchModel, describe, with_examples, without_examples
from edgetpu_pipeline.importers.pytorch.loading.weights import MODEL_KEYS, load_weights, unpickle
from edgetpu_pipeline.importers.source import UNTRAINED_KEY
from edgetpu_pipeline.recipe import Recipe

_WRAPPERS = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


def load_from_function(recipe: Recipe) -> TorchModel:
    """The function returns a module, or a module and a tuple of example inputs."""
    engine = torch.backends.quantized.engine
    random_state = torch.get_rng_state()
    with _noting_loads() as loads:
        function = load_function(recipe.model)
        if not isinstance(function, torch.nn.Module):
            _check_takes_no_arguments(function, recipe.model)
        with blaming(recipe.model):
            made = function if isinstance(function, torch.nn.Module) else function()
    is_untrained = not (recipe.source.weights or loads or torch.equal(random_state, torch.get_rng_state()))
    module, examples = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"{recipe.model} returns a {type(module).__name__}.", "Have it return a torch.nn.Module.")
    module = _prepared(module, recipe, engine)
    if examples is None:
        model = without_examples(module, recipe)
    else:
        model = with_examples(module, tuple(examples) if isinstance(examples, tuple | list) else (examples,), recipe)
    return replace(model, metadata={UNTRAINED_KEY: "true"}) if is_untrained and module.state_dict() else model


@contextmanager
def _noting_loads() -> Iterator[list[str]]:
    """Note each call by which the user's code may give a model its weights. PyTorch has no hook for all modules."""
    loads: list[str] = []

    def noting(function: Any) -> Any:
        @wraps(function)
        def noted(*arguments: Any, **keywords: Any) -> Any:
            loads.append(function.__name__)
            return function(*arguments, **keywords)

        return noted

    with ExitStack() as patches:
        for owner, name in ((torch.nn.Module, "load_state_dict"), (torch, "load"), (torch.Tensor, "backward")):
            patches.enter_context(patch.object(owner, name, noting(getattr(owner, name))))
        yield loads


def load_pickled(recipe: Recipe) -> TorchModel:
    engine = torch.backends.quantized.engine
    _offer_classes(recipe)
    try:
        stored = unpickle(recipe.model)
    except Exception as error:
        raise InputError(
            f"Cannot unpickle {recipe.model}: {describe(error)}",
            "A pickle names its classes, and does not hold them. Install their package, run this in the folder that "
            "holds their module, or give the script that defines them as --custom-objects FILE.py.",
        ) from error
    entries = [stored.get(key) for key in (*MODEL_KEYS, *stored)] if isinstance(stored, dict) else [stored]
    module = next((entry for entry in entries if isinstance(entry, torch.nn.Module)), None)
    if module is None:
        raise InputError(f"{recipe.model} holds no whole model.", "Give it as --weights, with --model net.py:Net.")
    return without_examples(_prepared(module, recipe, engine), recipe)


def _prepared(module: torch.nn.Module, recipe: Recipe, engine: str) -> torch.nn.Module:
    while isinstance(module, _WRAPPERS) or hasattr(module, "_orig_mod"):  # The latter is torch.compile's.
        module = module.module if isinstance(module, _WRAPPERS) else module._orig_mod
    module.cpu().float()
    if recipe.source.weights:
        load_weights(module, recipe.source.weights, trusted=recipe.source.trust_code)
    repack_weights(module, engine)
    put_in_eval_mode(module)
    return module


def _check_takes_no_arguments(function: Any, reference: Path) -> None:
    try:
        inspect.signature(function).bind()
    except TypeError as error:
        raise InputError(
            f"{reference} cannot be called without arguments: {error}.",
            "Name a function of your own that calls it with them, and returns the model.",
        ) from error


def _offer_classes(recipe: Recipe) -> None:
    """The classes of a training script were pickled as members of `__main__`."""
    sys.path += [str(recipe.model.parent), str(Path.cwd())]
    if script := recipe.source.custom_objects:
        sys.path.insert(0, str(script.parent))
        with blaming(script):
            defined = runpy.run_path(str(script))
        vars(sys.modules["__main__"]).update({name: item for name, item in defined.items() if callable(item)})
