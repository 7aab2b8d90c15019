"""Reads a table of features: a row for each sample, with its values and perhaps its label."""

import math
import re
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np

from edgetpu_pipeline.data.arrays import open_arrays, split_rows
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.labels.cells import parse_numbers, with_decimal_points
from edgetpu_pipeline.data.labels.tables import LABEL_HEADINGS, Row, delimited_readings, heading
from edgetpu_pipeline.data.listing import Listing
from edgetpu_pipeline.data.parts import ArrayRow
from edgetpu_pipeline.data.samples import Entry
from edgetpu_pipeline.data.text import read_text
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.support.wording import few

_ROW_NUMBER_HEADINGS = ("", "id", "index", "unnamed:_0")
_NUMBER_LIKE = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]?$)")  # But not a spreadsheet's #N/A or #DIV/0!.
_WHOLE = re.compile(r"\d+([.,]0*(e\+0+)?)?")
_NAME_THE_LABEL = "Name the label's column with --label-columns, by its heading or its number from 1."


def list_features(file: Path, spec: InputSpec, label_columns: Sequence[str], scratch: Path) -> Listing:
    shape = spec.source_shape[1:] or spec.source_shape
    size = math.prod(shape)
    header, rows = _table(file, size)
    columns = list(range(len(rows[0])))
    if header and header[0] in _ROW_NUMBER_HEADINGS and (len(columns) > size or not header[0]):
        del columns[0]
    labels = _stated(file, header, columns, label_columns) or _label_column(file, header, rows, columns, size)
    features = [column for column in columns if column not in labels]
    if len(features) != size:
        raise InputError(
            f"{file} has {len(features)} columns of features, but the input {spec.name} takes {size} values.",
            f"Keep one column for each value, in the model's order, and the label. {_NAME_THE_LABEL}",
        )
    values = _stored(_values(file, rows, features).reshape(-1, *shape), scratch)
    listing = Listing(file, [Entry(f"{file.name}[{index}]", (row,)) for index, row in enumerate(values)])
    listing.headings = tuple(header[column] for column in features) if header else ()
    if labels and not any(row[column] for row in rows for column in labels):
        message = f"The labels are not used: column {few(column + 1 for column in labels)} of {file.name} is empty."
        listing.notices.append(Notice(code="labels_not_used", message=message, remedy=_NAME_THE_LABEL))
    elif labels:
        listing.label_rows = _stored(np.array([[row[column] for column in labels] for row in rows]), scratch)
        listing.label_place = f"column {few(column + 1 for column in labels)}"
    elif not header and len(whole := _whole_columns(rows, features)) == 1 and whole[0] in (0, size - 1):
        message = f"Column {whole[0] + 1} of {file.name} is taken as a feature, though only it has whole numbers."
        remedy = f"If it is the label, a feature is missing: the model takes {size}."
        listing.notices.append(Notice(code="label_column_unclear", message=message, remedy=remedy))
    return listing


def check_same_order(listings: Iterable[Listing]) -> None:
    """Features go to the model by position, so of two tables with their columns in different orders, one is misread."""
    for first, second in pairwise(listings):
        if first.headings != second.headings and sorted(first.headings) == sorted(second.headings):
            raise InputError(
                f"{first.origin} has the features {few(first.headings, 8)}, and {second.origin} has them in another "
                f"order: {few(second.headings, 8)}.",
                "Put the columns of both in the model's order.",
            )


def _table(file: Path, size: int) -> tuple[Row, list[Row]]:
    """Return the header, if there is one, and the rows of samples. Titles above them and comments fall away."""
    spaced = [line.split() for line in read_text(file).splitlines() if line.strip()]
    # Decimal commas divide a row too, but leave cells that are not numbers.
    rows = max([*delimited_readings(file), spaced], key=lambda rows: _share_of_numbers(rows, size))
    start = next((place for place, row in enumerate(rows) if _holds_values(row, size)), None)
    if start is None:
        raise InputError(f"{file} has no rows of numbers.", "Give a row of features for each sample.")
    if start + 1 < len(rows) and _counts_columns(rows[start]):
        start += 1
    body = [row for row in rows[start:] if not _COMMENT.match(row[0])]
    above = rows[start - 1] if start else []
    above = above[1:] if above[:1] == ["#"] else above  # NumPy writes its header as a comment.
    header = above if sum(map(bool, above)) >= sum(map(bool, body[0])) - 1 and len(above) >= len(body[0]) - 1 else []
    width = max(max(column for column, cell in enumerate(row) if cell) for row in (body[0], header or body[0])) + 1
    for number, row in enumerate(body, 1):
        if len(row) < width or any(row[width:]):
            raise InputError(
                f"Sample {number} of {file} has {len(row)} cells, where {width} are expected: {few(row)}.",
                "Give each row the same columns, and remove any totals.",
            )
    padding = [""] * (width - len(header)) if header else []  # R gives its row numbers no heading.
    return padding + [heading(cell) for cell in header[:width]], [row[:width] for row in body]


def _share_of_numbers(rows: Sequence[Row], size: int) -> tuple[bool, float]:
    sampled = rows[-20:]
    cells = [cell for row in sampled for cell in row if cell]
    numbers = sum(bool(_NUMBER_LIKE.fullmatch(cell)) for cell in cells)
    return any(_holds_values(row, size) for row in sampled), numbers / max(1, len(cells))


def _holds_values(row: Row, size: int) -> bool:
    numbers = sum(bool(_NUMBER_LIKE.fullmatch(cell)) for cell in row)
    return numbers >= min(size, 2) and 2 * numbers >= sum(map(bool, row)) and not _COMMENT.match(row[0])


def _counts_columns(row: Row) -> bool:
    """Tell whether a row is the header that pandas gives to unnamed columns: 0, 1, 2 and so on."""
    numbers = [cell for cell in row if _NUMBER_LIKE.fullmatch(cell)]
    return len(numbers) > 2 and numbers == [str(number) for number in range(len(numbers))]


def _stated(file: Path, header: Row, columns: Sequence[int], stated: Sequence[str]) -> list[int]:
    known = {str(column + 1): column for column in columns} | {name: column for column, name in enumerate(header)}
    if missing := [name for name in stated if heading(name) not in known]:
        raise InputError(f"{file} has no column {missing[0]!r}.", _NAME_THE_LABEL)
    return [known[heading(name)] for name in stated]


def _label_column(file: Path, header: Row, rows: Sequence[Row], columns: Sequence[int], size: int) -> list[int]:
    """Find the label by its heading. Failing that, it is the first or last column, if only one can hold classes."""
    headed = [header.index(name) for name in LABEL_HEADINGS if name in header]
    if headed or len(columns) != size + 1:
        return headed[:1]
    ends = {column: [row[column] for row in rows] for column in (columns[0], columns[-1])}
    named = [column for column, cells in ends.items() if not any(map(_NUMBER_LIKE.fullmatch, cells))]
    numbered = _whole_columns(rows, ends)
    # Row numbers, times and file names never repeat.
    found = [column for column in named or numbered if len(set(ends[column])) < len(rows)]
    if header[-1:] == ["y"] and "x" not in header:
        found = [columns[-1]]
    if len(found) != 1:
        raise InputError(
            f"{file} has one column more than the model's {size} values, and nothing shows which is the label.",
            f"{_NAME_THE_LABEL} If it is no label, remove it.",
        )
    return found


def _whole_columns(rows: Sequence[Row], columns: Iterable[int]) -> list[int]:
    return [column for column in columns if all(_WHOLE.fullmatch(row[column]) for row in rows)]


def _values(file: Path, rows: Sequence[Row], columns: Sequence[int]) -> np.ndarray:
    cells = [tuple(row[column] for column in columns) for row in rows]
    with suppress(ValueError):  # Plain numbers are read at once.
        return np.array(cells, np.float64)
    values = []
    for number, row in enumerate(with_decimal_points(cells), 1):
        assert row is not None
        if (numbers := parse_numbers(row, file)) is None:
            place = next(place for place, cell in enumerate(row) if parse_numbers((cell,), file) is None)
            raise InputError(
                f"Sample {number} of {file} has {row[place][:60]!r} in column {columns[place] + 1}, not a number.",
                f"Write a plain number, such as -1200.5, or remove the row. {_NAME_THE_LABEL}",
            )
        values.append(numbers)
    return np.array(values)


def _stored(array: np.ndarray, scratch: Path) -> list[ArrayRow]:
    with tempfile.NamedTemporaryFile(dir=scratch, suffix=".npy", delete=False) as file:
        np.save(file, array)
    (whole,) = open_arrays(Path(file.name), scratch).values()
    return split_rows(whole)
