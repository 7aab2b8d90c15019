"""Runs a user's function that yields samples, and stores what it yields."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.listing import LABEL_KEYS, Listing, capped_notice, keys_for_inputs
from edgetpu_pipeline.data.parts import ArrayRow
from edgetpu_pipeline.data.user_code import blaming, load_function
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.runtime.resize import upright
from edgetpu_pipeline.support.isolation import isolated
from edgetpu_pipeline.support.progress import announce


def list_yielded(reference: Path, inputs: Sequence[InputSpec], scratch: Path, limit: int) -> Listing:
    """The function runs once, in a child, so what it yields need not be repeatable, and it may import anything."""
    return isolated(f"Running {reference}", _collect, reference, inputs, scratch, limit)


def _collect(reference: Path, inputs: Sequence[InputSpec], scratch: Path, limit: int) -> Listing:
    listing = Listing(reference)
    with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as spool:
        for index, item in enumerate(_yielded(reference)):
            if len(listing.entries) >= limit:
                listing.notices.append(
                    capped_notice(f"{reference.name} was stopped after {len(listing.entries)} samples.")
                )
                break
            announce(f"Running {reference.name}", index)
            named = _named(item, inputs)
            keys = keys_for_inputs(named, inputs, f"Item {index} of {reference}")
            keys += [key for key in named if key.casefold() in LABEL_KEYS and key not in keys]
            listing.add_arrays(
                f"item {index}", {key: _stored(_array(named[key], reference), spool) for key in keys}, inputs
            )
            if index == 0:
                listing.notices += _order_notices(item, inputs, reference)
    return listing


def _yielded(reference: Path) -> Iterator[Any]:
    function = load_function(reference)
    with blaming(reference):
        result = function()
        yield from [result] if isinstance(result, Mapping) else result


def _named(item: Any, inputs: Sequence[InputSpec]) -> dict[str, Any]:
    """An item is a dict, an array, an image, or a list with one for each input. Each may come with a label."""
    if isinstance(item, Mapping):
        return {str(key): value for key, value in item.items()}
    if not isinstance(item, tuple | list) or not item or np.isscalar(item[0]):
        return {"x": item}
    if len(item) == 2 and isinstance(item[0], Mapping | tuple | list):
        return _named(item[0], inputs) | {"labels": item[1]}
    if len(item) - len(inputs) in (0, 1):
        return dict(zip([*(spec.name for spec in inputs), "labels"], item, strict=False))
    return {f"array {position}": value for position, value in enumerate(item)}


def _order_notices(item: Any, inputs: Sequence[InputSpec], reference: Path) -> list[Notice]:
    """Where inputs have the same shape, a mix-up of their order would go unseen."""
    goes_by_name = isinstance(item[0] if isinstance(item, tuple) else item, Mapping)
    if goes_by_name or len({spec.shape for spec in inputs}) == len(inputs):
        return []
    message = f"{reference.name} yields its inputs by position, taken as: {', '.join(spec.name for spec in inputs)}."
    return [Notice(code="inputs_by_position", message=message, remedy="Yield a dict by name, to be sure.")]


def _array(value: Any, reference: Path) -> np.ndarray:
    with blaming(reference):
        array = np.asarray(upright(value) if isinstance(value, Image.Image) else value)
    if array.dtype.kind not in "biufUS":
        raise InputError(f"{reference} yields a {type(value).__name__}.", "Yield arrays of numbers, or Pillow images.")
    return array


def _stored(array: np.ndarray, spool: IO[bytes]) -> ArrayRow:
    row = ArrayRow(Path(spool.name), spool.tell(), array.dtype.str, array.shape)
    spool.write(array.tobytes())
    return row
