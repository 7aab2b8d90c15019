"""Reads the cells of a table or an array as classes, or as a regression's values."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from edgetpu_pipeline.data.heads import Head
from edgetpu_pipeline.data.labels.kinds import FoundLabels, named_labels
from edgetpu_pipeline.data.labels.tables import Cells
from edgetpu_pipeline.data.text import few
from edgetpu_pipeline.errors import InputError

Numbers = tuple[float, ...]

_NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?", re.IGNORECASE)
_TRUTH_VALUES = {"false": 0.0, "true": 1.0}
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")


def interpret_cells(rows: Sequence[Cells | None], origin: Path, head: Head, task: str | None) -> FoundLabels:
    """`head` is the output that the labels would describe. It tells an age of 37 from the class 37."""
    present = [row for row in rows if row is not None]
    parsed = [None if row is None else _numbers(row, origin) for row in rows]
    numeric = [numbers for numbers in parsed if numbers is not None]
    if len(numeric) < len(present):
        return _named_classes(rows, parsed, origin, task)
    if task != "regression" and _are_classes(numeric, head, task):
        return FoundLabels("classification", origin, [None if row is None else _class(row) for row in parsed])
    if task == "classification" or (head.gives_classes and head.channels != len(numeric[0]) and not task):
        example = next((row for row in present if not _is_class(_numbers(row, origin) or ())), present[0])
        raise InputError(
            f"{origin} has the label {few(example)}, which is neither a class's number nor one-hot.",
            "Give one class for each sample. Where there are several columns, name one with --label-columns.",
        )
    return FoundLabels("regression", origin, parsed)


def _named_classes(
    rows: Sequence[Cells | None], parsed: Sequence[Numbers | None], origin: Path, task: str | None
) -> FoundLabels:
    texts = [row for row, numbers in zip(rows, parsed, strict=True) if row and numbers is None]
    if len(texts[0]) > 1:
        raise InputError(
            f"{origin} has several columns that could be the label: {few(texts[0])}.",
            "Head the right one `label`, or name it with --label-columns.",
        )
    if task == "regression" or len(texts) < sum(numbers is not None for numbers in parsed) / 2:
        raise InputError(f"{origin} has the label {texts[0][0][:60]!r} among numbers.", "Mend it, or leave it empty.")
    return named_labels([row[0] if row else None for row in rows], origin)


def _numbers(row: Cells, origin: Path) -> Numbers | None:
    numbers = []
    for cell in row:
        if _GROUPED.fullmatch(cell):
            raise InputError(f"{origin} has {cell}, which reads two ways.", "Write decimals with a point; no commas.")
        if cell.casefold() in _TRUTH_VALUES:
            numbers.append(_TRUTH_VALUES[cell.casefold()])
        elif _NUMBER.fullmatch(cell) and math.isfinite(number := float(cell.replace(",", "."))):
            numbers.append(number)
        else:
            return None
    return tuple(numbers)


def _is_class(numbers: Numbers) -> bool:
    if len(numbers) == 1:
        return numbers[0].is_integer()
    return set(numbers) == {0, 1} and sum(numbers) == 1


def _are_classes(rows: Sequence[Numbers], head: Head, task: str | None) -> bool:
    if not all(map(_is_class, rows)):
        return False
    if task == "classification" or head.gives_classes:
        return True
    return head.form == "vector" and (head.channels > 1 or all(row[0] in (0, 1) for row in rows))


def _class(numbers: Numbers) -> int:
    return int(numbers[0]) if len(numbers) == 1 else numbers.index(1)
