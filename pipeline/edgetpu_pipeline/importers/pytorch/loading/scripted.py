"""TorchScript: traced or scripted, frozen or not, also for the lite interpreter."""

import json
import re
import zipfile
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.pytorch.loading.inference import put_in_eval_mode
from edgetpu_pipeline.importers.pytorch.loading.model import TorchModel, describe, with_examples, without_examples
from edgetpu_pipeline.recipe import Recipe

_USES_FILES = re.compile(rb"\b(torch|ops\.aten)\.(save|from_file)\(")


def load_scripted(recipe: Recipe) -> TorchModel:
    if not recipe.source.trust_code:
        _check_leaves_files_alone(recipe.model)
    attachments = {"config.txt": b""}  # Ultralytics keeps its class names there.
    module = _read(recipe.model, attachments)
    put_in_eval_mode(module.float())
    traced_with = _traced_inputs(module)
    model = with_examples(module, traced_with, recipe) if traced_with else without_examples(module, recipe)
    with suppress(ValueError, AttributeError):
        model = replace(model, metadata={key: str(item) for key, item in json.loads(attachments["config.txt"]).items()})
    return model


def _traced_inputs(module: torch.jit.ScriptModule) -> tuple[torch.Tensor, ...]:
    """PyTorch 2 keeps a trace's example. One sample at a time is deployed, whatever batch that had."""
    types = [value.type() for value in module.forward.graph.inputs()][1:]
    if not all(isinstance(each, torch.TensorType) and each.sizes() for each in types):
        return ()
    has_batch = len({each.sizes()[0] for each in types}) == 1 and any(each.dim() > 1 for each in types)
    return tuple(
        torch.empty([1, *each.sizes()[1:]] if has_batch else each.sizes(), dtype=each.dtype()) for each in types
    )


def _read(path: Path, attachments: dict[str, bytes]) -> torch.jit.ScriptModule:
    try:
        load = partial(torch.jit.load, path, "cpu", attachments)
        try:
            module = load(_restore_shapes=True)
        except RuntimeError:  # It cannot for a trace whose inputs were lists or dicts.
            module = load()
    except Exception as error:
        raise _unreadable(path, error) from error
    if not module._c._has_method("forward"):
        raise InputError(f"{path} has no forward method.", "Trace or script the method that you need as `forward`.")
    return module


def _unreadable(path: Path, error: Exception) -> InputError:
    if "xnnpack" in str(error).lower() or "prepacked::" in str(error):
        return InputError(
            f"{path} has weights that optimize_for_mobile packed for XNNPACK, which this PyTorch was built without.",
            "Give the TorchScript model as it was before optimize_for_mobile.",
        )
    if unknown := re.search(r"Unknown builtin op: (\S+?)\.?\s", str(error)):
        return InputError(
            f"{path} uses {unknown[1]}, an operator from outside PyTorch.",
            "Save the model without that step. Non-maximum suppression, for one, belongs after the model.",
        )
    return InputError(f"PyTorch {torch.__version__} cannot load {path}: {describe(error)}", "Copy or save it again.")


def _check_leaves_files_alone(path: Path) -> None:
    """TorchScript cannot run Python, but two of its operators read and write files."""
    if not zipfile.is_zipfile(path):
        raise InputError(
            f"{path} is bytecode for PyTorch's lite interpreter, which cannot be inspected before it runs.",
            "Give the TorchScript model that it was made from.",
        )
    with zipfile.ZipFile(path) as archive:
        if any(_USES_FILES.search(archive.read(name)) for name in archive.namelist() if name.endswith(".py")):
            raise InputError(f"The code in {path} reads or writes files.", "If you trust it, add --trust-code.")
