"""Compares a new release with the live one, in all that an application relies on."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.support.wording import shape_text

_TENSOR_LISTS = {
    "front_inputs": "front's inputs",
    "inputs": "inputs",
    "outputs": "outputs",
    "tail_outputs": "tail's outputs",
}


def interface_notices(live_manifest: str, new_manifest: bytes) -> tuple[Notice, ...]:
    """Both are the text of a model.json. The first is empty if no release is live."""
    if not live_manifest:
        return ()
    try:
        differences = " ".join(_differences(json.loads(live_manifest), json.loads(new_manifest)))
    except (ValueError, KeyError, TypeError, AttributeError):
        differences = "The live release's model.json is damaged, so they cannot be compared."
    if not differences:
        return ()
    message = f"This model's interface differs from the live release's. {differences}"
    remedy = "Check that the application can read it. `rollback` returns to the release before."
    return (Notice(code="interface_changed", message=message, remedy=remedy),)


def _differences(live: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for key, words in _TENSOR_LISTS.items():
        before, after = (", ".join(map(_tensor, side.get(key, ()))) or "none" for side in (live, new))
        if before != after:
            yield f"The {words} were {before}, and are now {after}."
    old_names, names = live.get("class_names", []), new.get("class_names", [])
    if len(old_names) != len(names):
        yield f"The number of named classes was {len(old_names)}, and is now {len(names)}."
    elif changed := [index for index, name in enumerate(names) if name != old_names[index]]:
        first = changed[0]
        yield f"The classes differ: number {first} was {old_names[first]!r}, and is now {names[first]!r}."


def _tensor(info: Mapping[str, Any]) -> str:
    resize = f" by {info['image']['resize']}" if info.get("image") else ""
    return f"{info['name']} ({info['dtype']} {shape_text(info['shape'])}{resize})"
