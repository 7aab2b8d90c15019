"""Picks the state dict that fits a module, whatever wrappers it was saved through, and puts it in."""

from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.pytorch.loading.checkpoints import StateDict, read_state_dicts
from edgetpu_pipeline.support.wording import counted, few, shape_text

# Where a checkpoint holds several sets of weights that fit, the first of these wins.
MODEL_KEYS = ("state_dict", "model_state_dict", "model", "net")
# What DataParallel and torch.compile put in the names, at any depth.
_WRAPPER_NAMES = ("module", "_orig_mod")


def load_weights(module: torch.nn.Module, path: Path, *, trusted: bool) -> None:
    wanted = module.state_dict()
    candidates = {
        (place, prefix): _renamed(state, prefix, wanted)
        for place, state in read_state_dicts(path, trusted=trusted).items()
        for prefix in _prefixes(state, wanted)
    }
    state = _best(candidates, wanted, path)
    try:
        outcome = module.load_state_dict(state, strict=False)
    except (RuntimeError, KeyError) as error:
        raise _misfit(path, state, wanted, _other_shapes(state, wanted) or "its layers differ") from error
    if outcome.missing_keys or outcome.unexpected_keys:
        lists = {"the file lacks": outcome.missing_keys, "the model has no place for": outcome.unexpected_keys}
        details = [f"{words} {counted(len(keys), 'tensor')} ({few(keys)})" for words, keys in lists.items() if keys]
        raise _misfit(path, state, wanted, ", and ".join(details))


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


def _misfit(path: Path, state: StateDict, wanted: StateDict, detail: str) -> InputError:
    remedy = "Make the model with the arguments that it was trained with, such as its number of classes."
    stages = [_stage(names) for names in (state, wanted)]
    if stages[0] != stages[1]:
        remedy = (
            f"They are of a {stages[0]} model, and this one is {stages[1]}. Make it as it was when they were saved."
        )
    return InputError(f"The weights in {path} do not fit the model: {detail}.", remedy)


def _stage(state: StateDict) -> str:
    if any(name.endswith("fake_quant_enabled") for name in state):
        return "fake-quantized"
    return "quantized" if any("zero_point" in name for name in state) else "float"
