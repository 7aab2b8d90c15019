"""Runs a user's function that yields samples, and stores what it yields."""

import importlib
import importlib.util
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.listing import LABEL_KEYS, Listing, keys_for_inputs
from edgetpu_pipeline.data.parts import ArrayRow
from edgetpu_pipeline.data.portable.resize import upright
from edgetpu_pipeline.errors import InputError, PipelineError
from edgetpu_pipeline.isolation import isolated
from edgetpu_pipeline.progress import announce
from edgetpu_pipeline.recipe.base import split_function
from edgetpu_pipeline.records.base import Notice


def list_yielded(reference: Path, inputs: Sequence[InputSpec], scratch: Path, limit: int) -> Listing:
    """The function runs once, in a child, so what it yields need not be repeatable, and it may import anything."""
    return isolated(f"Running {reference}", _collect, reference, inputs, scratch, limit)


def load_function(reference: Path) -> Callable[..., Any]:
    """The function named by `file.py:name` or `package.module:name`."""
    parts = split_function(reference)
    if parts is None:
        raise InputError(f"{reference} names no function.", "Write it as file.py:function.")
    source, name = parts
    with blaming(reference):
        function = getattr(_import_file(Path(source)) if source.endswith(".py") else _import(source), name, None)
    if not callable(function):
        raise InputError(f"{source} has no function named {name}.", "Check the name after the colon.")
    return function


@contextmanager
def blaming(reference: Path) -> Iterator[None]:
    """Report an error in the user's code as bad input, with the line of theirs that it came from."""
    try:
        yield
    except PipelineError:
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in str(reference)]
        where = f" at line {frames[-1].lineno}" if frames else ""
        raise InputError(f"{reference} raised {type(error).__name__}{where}: {error}", "Mend the function.") from error


def _import(module: str) -> Any:
    sys.path.append(str(Path.cwd()))
    return importlib.import_module(module)


def _import_file(file: Path) -> Any:
    sys.path.insert(0, str(file.parent))  # It may import its neighbours, as it could if it were run.
    spec = importlib.util.spec_from_file_location(f"user_{file.stem}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Not through the loader, whose bytecode cache misses an edit within the same second, and litters the folder.
    exec(compile(file.read_bytes(), file, "exec"), module.__dict__)
    return module


def _collect(reference: Path, inputs: Sequence[InputSpec], scratch: Path, limit: int) -> Listing:
    listing = Listing(reference)
    with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as spool:
        for index, named in enumerate(_yielded(reference, inputs)):
            if len(listing.entries) >= limit:
                message = f"{reference.name} was stopped after {len(listing.entries)} samples."
                remedy = "To use more, raise `max_calibration_samples` or `max_evaluation_samples` in [data]."
                listing.notices.append(Notice(code="samples_capped", message=message, remedy=remedy, level="info"))
                break
            announce(f"Running {reference.name}", index)
            listing.add_arrays(f"item {index}", {key: _stored(array, spool) for key, array in named.items()}, inputs)
    return listing


def _yielded(reference: Path, inputs: Sequence[InputSpec]) -> Iterator[dict[str, np.ndarray]]:
    function = load_function(reference)
    with blaming(reference):
        for item in function():
            named = _named(item, inputs, reference)
            keys = keys_for_inputs(named, inputs, f"An item of {reference}")
            yield {key: _array(named[key], reference) for key in named if key in keys or key.casefold() in LABEL_KEYS}


def _named(item: Any, inputs: Sequence[InputSpec], reference: Path) -> dict[str, Any]:
    """An item is a dict, an array or image, a list with one for each input, or a tuple of any of those and a label."""
    if isinstance(item, Mapping):
        return {str(key): value for key, value in item.items()}
    if isinstance(item, tuple) and len(item) == 2 and (len(inputs) == 1 or isinstance(item[0], Mapping | list | tuple)):
        return _named(item[0], inputs, reference) | {"labels": item[1]}
    if isinstance(item, tuple | list) and len(item) == len(inputs):
        _check_order_is_plain(inputs, reference)
        return {spec.name: value for spec, value in zip(inputs, item, strict=True)}
    if isinstance(item, list) and len(item) == 2 and hasattr(item[0], "shape"):  # As torch's DataLoader gives them.
        return _named(tuple(item), inputs, reference)
    return {"x": item}


def _check_order_is_plain(inputs: Sequence[InputSpec], reference: Path) -> None:
    if len({spec.shape for spec in inputs}) < len(inputs):
        names = ", ".join(f'"{spec.name}": ...' for spec in inputs)
        raise InputError(
            f"{reference} yields inputs by position, and some have the same shape, so a mix-up would go unseen.",
            f"Yield a dict: {{{names}}}",
        )


def _array(value: Any, reference: Path) -> np.ndarray:
    array = np.asarray(upright(value) if isinstance(value, Image.Image) else value)
    if array.dtype.kind not in "biufUS":
        raise InputError(f"{reference} yields a {type(value).__name__}.", "Yield arrays of numbers, or Pillow images.")
    return array


def _stored(array: np.ndarray, spool: IO[bytes]) -> ArrayRow:
    row = ArrayRow(Path(spool.name), spool.tell(), array.dtype.str, array.shape)
    spool.write(array.tobytes())
    return row
