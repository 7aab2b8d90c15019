"""The samples that one source holds, and how named arrays are matched with a model's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from edgetpu_pipeline.data.arrays import rows_of, split_rows
from edgetpu_pipeline.data.inputs import InputSpec, plain_name
from edgetpu_pipeline.data.parts import ArrayRow
from edgetpu_pipeline.data.samples import Entry
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.support.wording import few

T = TypeVar("T")

LABEL_KEYS = ("labels", "label", "y", "targets", "target", "masks", "mask")
_SAMPLE_KEYS = ("x", "images", "image", "inputs", "input", "samples", "data")


@dataclass
class Listing:
    """Entries are named by their path from `origin`. `label_rows` are labels that came in arrays beside them."""

    origin: Path
    entries: list[Entry] = field(default_factory=list)
    label_rows: list[ArrayRow] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    label_place: str = ""  # Where in `origin` the label rows are, such as "column 1".
    headings: tuple[str, ...] = ()  # Of a table's features.

    def add_arrays(self, name: str, arrays: Mapping[str, ArrayRow], inputs: Sequence[InputSpec]) -> None:
        """Add the samples of arrays that belong together: one for each input, and perhaps one of labels."""
        origin = name if self.origin.name == name else f"{name} of {self.origin}"
        keys = keys_for_inputs(arrays, inputs, origin)
        columns = [rows_of(arrays[key], origin, spec) for key, spec in zip(keys, inputs, strict=True)]
        count = len(columns[0])
        if any(len(column) != count for column in columns):
            counts = ", ".join(f"{len(column)} for {key}" for key, column in zip(keys, columns, strict=True))
            raise InputError(f"{origin} has different numbers of samples: {counts}.", "Give each input as many.")
        for index, parts in enumerate(zip(*columns, strict=True)):
            self.entries.append(Entry(name if count == 1 else f"{name}[{index}]", parts))
        if label_key := next((key for key in arrays if key.casefold() in LABEL_KEYS and key not in keys), None):
            self.label_rows += label_rows(arrays[label_key], count, f"`{label_key}` in {origin}")


def evenly(items: Sequence[T], count: int) -> list[T]:
    """Return at most `count` items, at even intervals."""
    count = min(count, len(items))
    return [items[place * len(items) // count] for place in range(count)]


def capped_notice(message: str) -> Notice:
    remedy = "To use more, raise `max_calibration_samples` or `max_evaluation_samples` in [data]."
    return Notice(code="samples_capped", message=message, remedy=remedy, level="info")


def label_rows(array: ArrayRow, count: int, origin: str) -> list[ArrayRow]:
    if array.shape[:1] == (count,):
        return split_rows(array)
    if count == 1:
        return [array]
    raise InputError(f"{origin} has the shape {array.shape}, for {count} samples.", "Give one label for each sample.")


def by_input_name(named: Mapping[str, T], inputs: Sequence[InputSpec]) -> list[T] | None:
    """Return what `named` has for each input, if it has something for all."""
    plain = {plain_name(key): value for key, value in named.items()}
    found = [named.get(spec.name, plain.get(plain_name(spec.name))) for spec in inputs]
    return None if any(value is None for value in found) else [value for value in found if value is not None]


def keys_for_inputs(arrays: Mapping[str, object], inputs: Sequence[InputSpec], origin: str) -> list[str]:
    """Several inputs go by name alone: converters reorder them, so a position would be a guess."""
    if keys := by_input_name({key: key for key in arrays}, inputs):
        return keys
    if len(inputs) == 1:
        unlike_labels = [key for key in arrays if key.casefold() not in LABEL_KEYS] or list(arrays)
        usual = [key for key in arrays if key.casefold() in _SAMPLE_KEYS]
        if sole := next((keys for keys in (unlike_labels, usual) if len(keys) == 1), None):
            return sole
    raise InputError(
        f"{origin} has {few(arrays, 8) or 'no arrays'}, but the model takes {few((spec.name for spec in inputs), 8)}.",
        "Name each array after its input, as keys of an .npz or of a dict, and call the labels `labels`.",
    )
