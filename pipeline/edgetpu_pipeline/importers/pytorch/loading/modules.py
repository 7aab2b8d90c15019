"""Models that are Python objects: made by a user's function or class, or unpickled."""

import inspect
import runpy
import sys
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from edgetpu_pipeline.data.functions import blaming, load_function
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.pytorch.loading.engines import repack_weights
from edgetpu_pipeline.importers.pytorch.loading.failures import describe
from edgetpu_pipeline.importers.pytorch.loading.inference import put_in_eval_mode
from edgetpu_pipeline.importers.pytorch.loading.model import Model, Tensors, make_examples, named_tensors
from edgetpu_pipeline.importers.pytorch.loading.origins import Origins
from edgetpu_pipeline.importers.pytorch.loading.weights import MODEL_KEYS, load_weights, unpickle
from edgetpu_pipeline.recipe import Recipe

_WRAPPERS = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


def load_from_function(recipe: Recipe) -> Model:
    """The function returns a module, or a module and a tuple of example inputs."""
    engine = torch.backends.quantized.engine
    function = load_function(recipe.model)
    if not isinstance(function, torch.nn.Module):
        _check_takes_no_arguments(function, recipe.model)
    with blaming(recipe.model):
        made = function if isinstance(function, torch.nn.Module) else function()
    module, examples = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"{recipe.model} returns a {type(module).__name__}.", "Have it return a torch.nn.Module.")
    module = _prepared(module, recipe, engine)
    if examples is None:
        return without_examples(module, recipe)
    return from_module(module, tuple(examples) if isinstance(examples, tuple | list) else (examples,), recipe)


def load_pickled(recipe: Recipe) -> Model:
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


def from_module(module: torch.nn.Module, arguments: tuple, recipe: Recipe) -> Model:
    """`arguments` show how the module is called. Their tensors, also those in lists and dicts, are its inputs."""
    arguments = tree_map_only(torch.Tensor, torch.Tensor.detach, arguments)  # One tensor may be given twice.
    names = _argument_names(module, len(arguments))
    given = dict(named_tensors(dict(zip(names, arguments, strict=True)), "input"))
    names_by_id = {id(tensor): name for name, tensor in given.items()}

    def forward(inputs: Tensors) -> Any:
        return module(*tree_map_only(torch.Tensor, lambda tensor: inputs[names_by_id[id(tensor)]], arguments))

    # A scalar stands for a tensor whose shape is unknown.
    declared = {name: tuple(tensor.shape) or None for name, tensor in given.items()}
    return Model(forward, make_examples(declared, given, recipe.source, resizable=True), Origins.watching(module))


def without_examples(module: torch.nn.Module, recipe: Recipe) -> Model:
    """Its inputs are the arguments with no default, and those that --input-shape names."""
    asked = recipe.source.input_shapes
    parameters = _parameters(module)
    count = max(
        (place for place, (name, needed) in enumerate(parameters.items(), 1) if needed or name in asked), default=0
    )
    shape = getattr(module, "pretrained_cfg", {}).get("input_size")  # timm's models know theirs.
    example = torch.empty(1, *shape) if shape else torch.empty(())
    return from_module(module, (example,) * (count or len(asked) or 1), recipe)


def _parameters(module: torch.nn.Module) -> dict[str, bool]:
    """The positional parameters of `forward`, and whether each has to be given."""
    if isinstance(module, torch.jit.ScriptModule):
        return {each.name: not each.has_default_value() for each in module.forward.schema.arguments[1:]}
    parameters = inspect.signature(module.forward).parameters.values()
    return {each.name: each.default is each.empty for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD}


def _argument_names(module: torch.nn.Module, count: int) -> list[str]:
    names = list(_parameters(module))[:count]
    return names + [f"input_{place}" if count > 1 else "input" for place in range(len(names), count)]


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
    """Those of a training script were pickled as members of `__main__`."""
    sys.path += [str(recipe.model.parent), str(Path.cwd())]
    if script := recipe.source.custom_objects:
        sys.path.insert(0, str(script.parent))
        with blaming(script):
            defined = runpy.run_path(str(script))
        vars(sys.modules["__main__"]).update({name: item for name, item in defined.items() if callable(item)})
