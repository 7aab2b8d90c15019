"""Finds the state dict in a checkpoint that fits a module, whatever wrappers it was saved through, and loads it.

No code in the checkpoint runs, unless the user trusts the file and nothing else works.
"""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from edgetpu_pipeline.errors import InputError, PipelineError
from edgetpu_pipeline.importers.pytorch.formats import SAFETENSORS
from edgetpu_pipeline.importers.pytorch.loading.model import describe
from edgetpu_pipeline.importers.source import require
from edgetpu_pipeline.support.wording import counted, few, shape_text

# Where a checkpoint holds several sets of weights that fit, the first of these wins.
MODEL_KEYS = ("state_dict", "model_state_dict", "model", "net")
# What DataParallel and torch.compile put in the names, at any depth.
_WRAPPER_NAMES = ("module", "_orig_mod")

_DEEPEST_NESTING = 3

StateDict = Mapping[str, Any]


def load_weights(module: torch.nn.Module, path: Path, *, trusted: bool) -> None:
    wanted = module.state_dict()
    candidates = {
        (place, prefix): _renamed(state, prefix, wanted)
        for place, state in _read_state_dicts(path, trusted=trusted).items()
        for prefix in _prefixes(state, wanted)
    }
    state = _best(candidates, wanted, path)
    try:
        outcome = module.load_state_dict(state, strict=False)
    except (RuntimeError, KeyError) as error:
        raise _mismatch_error(path, state, wanted, _other_shapes(state, wanted) or "its layers differ") from error
    if outcome.missing_keys or outcome.unexpected_keys:
        lists = {"the file lacks": outcome.missing_keys, "the model has no place for": outcome.unexpected_keys}
        details = [f"{words} {counted(len(keys), 'tensor')} ({few(keys)})" for words, keys in lists.items() if keys]
        raise _mismatch_error(path, state, wanted, ", and ".join(details))


def _plain(name: str) -> str:
    return ".".join(part for part in str(name).split(".") if part not in _WRAPPER_NAMES)


def _prefixes(state: StateDict, wanted: StateDict) -> list[str]:
    """What may stand before the module's own names, as `model.` does in a checkpoint of Lightning's."""
    first = _plain(next(iter(wanted), ""))
    names = map(_plain, state)
    return list(dict.fromkeys(["", *(name.removesuffix(first) for name in names if name.endswith(f".{first}"))]))


def _renamed(state: StateDict, prefix: str, wanted: StateDict) -> StateDict:
    own_names = {_plain(name): name for name in wanted}
    inside = {
        _plain(name).removeprefix(prefix): item for name, item in state.items() if _plain(name).startswith(prefix)
    }
    renamed: Any = OrderedDict((own_names.get(name, name), item) for name, item in inside.items())
    # Layers read their version here. A renamed copy has lost it, and a quantized layer would assume the oldest.
    has_own_names = list(renamed) == list(state)
    renamed._metadata = getattr(state if has_own_names and hasattr(state, "_metadata") else wanted, "_metadata", None)
    return renamed


def _best(candidates: Mapping[tuple[str, str], StateDict], wanted: StateDict, path: Path) -> StateDict:
    def merit(key: tuple[str, str]) -> tuple[int, bool, bool]:
        place, prefix = key
        return len(wanted.keys() & candidates[key].keys()), place in ("", *MODEL_KEYS), prefix[:-1] in ("", *MODEL_KEYS)

    top = max(map(merit, candidates))
    best = [key for key in candidates if merit(key) == top]
    if len(best) > 1 and top[0]:
        places = few(f"{place}/{prefix}".strip("/.") for place, prefix in best)
        raise InputError(
            f"{path} holds several sets of weights that fit the model: {places}.",
            "Load the one that you mean in the model's function, and leave out --weights.",
        )
    return candidates[best[0]]


def _other_shapes(state: StateDict, wanted: StateDict) -> str:
    shapes = [{name: t.shape for name, t in each.items() if isinstance(t, torch.Tensor)} for each in (state, wanted)]
    return few(
        f"{name} is {shape_text(shape)}, not {shape_text(shapes[1][name])}"
        for name, shape in shapes[0].items()
        if shapes[1].get(name, shape) != shape
    )


def _mismatch_error(path: Path, state: StateDict, wanted: StateDict, detail: str) -> InputError:
    remedy = "Make the model with the arguments that it was trained with, such as its number of classes."
    kinds = [_quantization_kind(names) for names in (state, wanted)]
    if kinds[0] != kinds[1]:
        remedy = (
            f"They are from a {kinds[0]} model, but this one is {kinds[1]}. Build it as it was when they were saved."
        )
    return InputError(f"The weights in {path} do not fit the model: {detail}.", remedy)


def _quantization_kind(state: StateDict) -> str:
    if any(name.endswith("fake_quant_enabled") for name in state):
        return "fake-quantized"
    return "quantized" if any("zero_point" in name for name in state) else "float"


def _read_state_dicts(path: Path, *, trusted: bool) -> dict[str, StateDict]:
    """Each state dict in the file, named by the keys that lead to it, as in `ema/model`."""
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
