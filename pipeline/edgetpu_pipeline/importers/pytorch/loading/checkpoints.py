"""Finds the state dicts in a checkpoint. No code in it runs, unless the user trusts it and nothing else works."""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from edgetpu_pipeline.errors import InputError, PipelineError
from edgetpu_pipeline.importers.extras import require
from edgetpu_pipeline.importers.pytorch.formats import SAFETENSORS
from edgetpu_pipeline.importers.pytorch.loading.failures import describe

_DEEPEST_NESTING = 3

StateDict = Mapping[str, Any]


def read_state_dicts(path: Path, *, trusted: bool) -> dict[str, StateDict]:
    """By the keys that lead to each, as in `ema/model`."""
    try:
        found = _read(path, trusted)
    except PipelineError:
        raise
    except Exception as error:
        raise InputError(f"Cannot read the weights in {path}: {describe(error)}", "Copy or save them again.") from error
    if not found:
        raise InputError(f"{path} holds no state dict.", "Save one with torch.save(model.state_dict(), FILE).")
    return found


def unpickle(path: Path) -> Any:
    """This runs whatever the file says."""
    try:
        return torch.load(path, map_location="cpu", weights_only=False)
    except RuntimeError as error:
        if "magic number" not in str(error):
            raise
    return pickle.loads(path.read_bytes())  # It was written by pickle itself.


def _read(path: Path, trusted: bool) -> dict[str, StateDict]:
    with path.open("rb") as file:
        is_safetensors = SAFETENSORS.match(file.read(16))
    if is_safetensors:
        require("A .safetensors file", "safetensors", extra="pytorch")
        from safetensors.torch import load_file

        return {"": load_file(path)}
    if (found := _read_weights_only(path)) is not None:
        return found
    if not trusted:
        raise InputError(
            f"{path} holds more than weights, or is not PyTorch's. Loading the rest can run any code.",
            "If you trust the file, add --trust-code. Or save model.state_dict() alone.",
        )
    return dict(_state_dicts(unpickle(path)))


def _read_weights_only(path: Path) -> dict[str, StateDict] | None:
    """Beside the weights lie a trainer's settings and scores. Their classes are replaced by ones that do nothing."""
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    stand_ins: list[Any] = [(_Ignored if name.startswith("numpy") else _Attributes, name) for name in names]
    try:
        with torch.serialization.safe_globals(stand_ins):
            found = dict(_state_dicts(torch.load(path, map_location="cpu", weights_only=True)))
    except pickle.UnpicklingError:
        return None
    return None if names and not found else found  # The weights may be inside an object that was left out.


class _Ignored:
    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, state: Any) -> None: ...


class _Attributes:
    """Makes an OrderedDict, the one thing that `weights_only` lets a pickle fill with both items and attributes."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


def _state_dicts(stored: Any, place: str = "", depth: int = 0) -> Iterator[tuple[str, StateDict]]:
    if isinstance(stored, torch.nn.Module):
        stored = stored.state_dict()
    if not isinstance(stored, Mapping) or depth > _DEEPEST_NESTING:
        return
    if any(isinstance(key, str) and isinstance(value, torch.Tensor) for key, value in stored.items()):
        yield place, stored
    for key, value in stored.items():
        yield from _state_dicts(value, f"{place}/{key}".lstrip("/"), depth + 1)
