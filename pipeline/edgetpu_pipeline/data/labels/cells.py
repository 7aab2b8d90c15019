"""Reads the cells of a table or an array as classes, or as a regression's values."""

import math
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from edgetpu_pipeline.data.heads import Head
from edgetpu_pipeline.data.label_kinds import FoundLabels, named_labels
from edgetpu_pipeline.data.labels.classes import tidy
from edgetpu_pipeline.data.labels.tables import Cells
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.records.base import Task
from edgetpu_pipeline.support.wording import few

Numbers = tuple[float, ...]

_NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?", re.IGNORECASE)
_TRUTH_VALUES = {"false": 0.0, "true": 1.0}
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")


def interpret_cells(
    rows: Sequence[Cells | None], origin: Path, head: Head, task: str | None, headings: Cells = ()
) -> FoundLabels:
    """`head` is the output that the labels would describe. It tells an age of 37 from the class 37."""
    rows = with_decimal_points(rows)
    parsed = [None if row is None else parse_numbers(row, origin) for row in rows]
    numeric = [numbers for numbers in parsed if numbers is not None]
    if texts := [row for row, numbers in zip(rows, parsed, strict=True) if row and numbers is None]:
        _check_they_are_names(texts, len(numeric), origin, task)
        return named_labels([tidy(row[0]) if row else None for row in rows], origin)
    if task != Task.REGRESSION and _are_classes(numeric, head, task):
        numbers = [None if row is None else _class(row) for row in parsed]
        return (
            _by_heading(numbers, headings, origin)
            if len(headings) > 1
            else FoundLabels(Task.CLASSIFICATION, origin, numbers)
        )
    if task == Task.CLASSIFICATION or (not task and head.gives_classes and head.channels != len(numeric[0])):
        example = next(numbers for numbers in numeric if not _is_class(numbers))
        raise InputError(
            f"{origin} has the label {few(f'{n:g}' for n in example)}, which is neither a class's number nor one-hot.",
            "Give one class for each sample. Where there are several columns, name one with --label-columns.",
        )
    if head.form == "vector" and len(numeric[0]) != head.channels:
        raise InputError(
            f"The output {head.name} has {head.channels} values, but {origin} gives each sample {len(numeric[0])}.",
            "Name the table's columns with --label-columns, or the output with `output` in [evaluate].",
        )
    return FoundLabels(Task.REGRESSION, origin, parsed)


def _by_heading(places: Sequence[int | None], headings: Cells, origin: Path) -> FoundLabels:
    """One-hot columns are headed by their classes' names or numbers, which pandas gives a prefix such as `label_`."""
    names = [tidy(heading) for heading in headings]
    prefix = re.match(r"(label|class|target|category|y|c)([_ ]|(?=\d))", names[0], re.IGNORECASE)
    if prefix and all(name.startswith(prefix[0]) for name in names):
        names = [name.removeprefix(prefix[0]) for name in names]
    if not all(name.isdecimal() for name in names):
        return FoundLabels(Task.CLASSIFICATION, origin, places, dict(enumerate(names)), form="one-hot columns")
    numbers = [int(name) for name in names]
    first = int(sorted(numbers) == list(range(1, len(numbers) + 1)))  # The first of `c1, c2, c3` is class 0.
    labels = [None if place is None else numbers[place] - first for place in places]
    return FoundLabels(Task.CLASSIFICATION, origin, labels, form="one-hot columns")


def with_decimal_points(rows: Sequence[Cells | None]) -> Sequence[Cells | None]:
    """Replace decimal commas. 1,125 is ambiguous, unless a cell such as 0,5 shows that commas are decimal here."""
    with_commas = {cell for row in rows for cell in row or () if "," in cell and _NUMBER.fullmatch(cell)}
    if all(map(_GROUPED.fullmatch, with_commas)):
        return rows
    return [row and tuple(cell.replace(",", ".") if cell in with_commas else cell for cell in row) for row in rows]


def _check_they_are_names(texts: Sequence[Cells], numeric_rows: int, origin: Path, task: str | None) -> None:
    if task == Task.REGRESSION or 2 * len(texts) <= numeric_rows:
        cell = next(cell for cell in texts[0] if parse_numbers((cell,), origin) is None)
        raise InputError(
            f"{origin} has the label {cell[:60]!r} among numbers.",
            "Write a plain number, such as -1200.5, or leave the cell empty. --label-columns picks the columns.",
        )
    if len(texts[0]) > 1:
        raise InputError(
            f"{origin} has several columns that could be the label: {few(texts[0])}.",
            "Head the right one `label`, or name them with --label-columns.",
        )


def parse_numbers(row: Cells, origin: Path) -> Numbers | None:
    numbers = []
    for cell in (unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-") for cell in row):
        if _GROUPED.fullmatch(cell):
            raise InputError(
                f"{origin} has {cell}, which reads two ways.", "Write decimals with a point, and no commas."
            )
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
    if task == Task.CLASSIFICATION or head.gives_classes:
        return True
    return head.form == "vector" and (head.channels > 1 or all(row[0] in (0, 1) for row in rows))


def _class(numbers: Numbers) -> int:
    return int(numbers[0]) if len(numbers) == 1 else numbers.index(1)
