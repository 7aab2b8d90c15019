"""Works out how a module is called: which inputs it has, and what they are named."""

import inspect
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from edgetpu_pipeline.importers.pytorch.loading.model import LoadedModel, Tensors, make_examples, named_tensors
from edgetpu_pipeline.importers.pytorch.loading.origins import Origins
from edgetpu_pipeline.recipe import Recipe


def with_examples(module: torch.nn.Module, arguments: tuple, recipe: Recipe) -> LoadedModel:
    """`arguments` show how the module is called. Their tensors, also those in lists and dicts, are its inputs."""
    arguments = tree_map_only(torch.Tensor, torch.Tensor.detach, arguments)  # One tensor may be given twice.
    names = _argument_names(module, len(arguments))
    given = dict(named_tensors(dict(zip(names, arguments, strict=True)), "input"))
    names_by_id = {id(tensor): name for name, tensor in given.items()}

    def forward(inputs: Tensors) -> Any:
        return module(*tree_map_only(torch.Tensor, lambda tensor: inputs[names_by_id[id(tensor)]], arguments))

    # A scalar stands for a tensor whose shape is unknown.
    declared = {name: tuple(tensor.shape) or None for name, tensor in given.items()}
    return LoadedModel(forward, make_examples(declared, given, recipe.source, resizable=True), Origins.watching(module))


def without_examples(module: torch.nn.Module, recipe: Recipe) -> LoadedModel:
    """Its inputs are the arguments with no default, and those that --input-shape names."""
    asked = recipe.source.input_shapes
    parameters = _parameters(module)
    count = max(
        (place for place, (name, needed) in enumerate(parameters.items(), 1) if needed or name in asked), default=0
    )
    shape = getattr(module, "pretrained_cfg", {}).get("input_size")  # timm's models know theirs.
    example = torch.empty(1, *shape) if shape else torch.empty(())
    return with_examples(module, (example,) * (count or len(asked) or 1), recipe)


def _parameters(module: torch.nn.Module) -> dict[str, bool]:
    """The positional parameters of `forward`, and whether each has to be given."""
    if isinstance(module, torch.jit.ScriptModule):
        return {each.name: not each.has_default_value() for each in module.forward.schema.arguments[1:]}
    parameters = inspect.signature(module.forward).parameters.values()
    return {each.name: each.default is each.empty for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD}


def _argument_names(module: torch.nn.Module, count: int) -> list[str]:
    names = list(_parameters(module))[:count]
    return names + [f"input_{place}" if count > 1 else "input" for place in range(len(names), count)]
