"""Labels in a table: a CSV or text file with a row for each sample, or a JSON object from name to label."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from edgetpu_pipeline.data.labels.matching import NameIndex
from edgetpu_pipeline.data.text import UnreadableTextError, read_json, read_text
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.support.wording import few

Cells = tuple[str, ...]
Row = list[str]

_DELIMITERS = (",", ";", "\t", "|")
LABEL_HEADINGS = ("label", "labels", "class_id", "class_index", "class", "class_name", "target", "category")
_FILE_HEADING = re.compile(r"(file|image|img)?_?(name|path|id)?", re.IGNORECASE)
_PREDICTED = re.compile(r"(^|_)pred(s|icted|ictions?)?($|_)")
_CONFIDENCE = re.compile("conf|prob|score")


class LabelTable(NamedTuple):
    """Each sample's label cells, and the headings of those columns as written, if there is a header."""

    rows: list[Cells | None]
    headings: Cells


def read_table(file: Path, names: Sequence[str], columns: Sequence[str]) -> LabelTable | None:
    """Return None if the file names no sample, or holds only a model's predictions.

    The delimiter and the column of file names are those under which most rows name a sample. So a header is optional,
    and titles, comments and totals fall away by themselves.
    """
    index = NameIndex(names)
    readings = _readings(file)
    scores = {
        (reading, column): count
        for reading, rows in enumerate(readings)
        for column, count in _matches_by_column(rows, index).items()
    }
    if not scores:
        return None
    reading, key_column = max(scores, key=lambda choice: scores[choice])
    rows = readings[reading]
    matched = [(index.find(row[key_column]) if key_column < len(row) else None, row) for row in rows]
    body = [(sample, row) for sample, row in matched if sample is not None]
    if 2 * len(body) < len(names) and all(row[key_column].isdecimal() for _, row in body):
        return None  # Numbered class names, beside files that are numbered too.
    header = _header(rows, body[0][1], key_column)
    chosen = _label_columns(file, list(map(heading, header)), [row for _, row in body], key_column, columns)
    if not chosen:
        return None
    labels: list[Cells | None] = [None] * len(names)
    for sample, row in body:
        cells = tuple(row[column] if column < len(row) else "" for column in chosen)
        if labels[sample] not in (None, cells):
            raise InputError(f"{file} gives {names[sample]} two different labels.", "Keep one row for each sample.")
        labels[sample] = cells if all(cells) else None
    return LabelTable(labels, tuple(header[column] for column in chosen) if max(chosen) < len(header) else ())


def read_column(file: Path, count: int) -> list[Cells | None] | None:
    """Read labels by position, one a line. Return None unless the file has exactly one for each sample.

    Only numbers go by position, since as many names as there are samples may as well be the class names.
    """
    lines = [line.strip() for line in read_text(file).splitlines() if line.strip()]
    if lines and heading(lines[0]) in LABEL_HEADINGS:
        lines = lines[1:]
    are_numbers = all(re.fullmatch(r"[+-]?[0-9.][0-9.eE+-]*", line) for line in lines)
    return [(line,) for line in lines] if len(lines) == count and are_numbers else None


def delimited_readings(file: Path) -> list[list[Row]]:
    """Return the rows that are not blank, under each delimiter that the file has."""
    text = read_text(file)
    try:
        return [_rows(text, delimiter) for delimiter in _DELIMITERS if delimiter in text]
    except csv.Error as error:
        raise UnreadableTextError(f"{file} is not a table: {error}.", "Check its quotes.") from error


def _readings(file: Path) -> list[list[Row]]:
    if file.suffix.lower() == ".json":
        return [_json_rows(read_json(file))]
    lines = [line.strip() for line in read_text(file).splitlines() if line.strip()]
    # Where spaces divide the cells, the name or the label may hold some too.
    spaced = [[line.split() for line in lines], [line.rsplit(maxsplit=1) for line in lines]]
    if any(re.search(r"\s[^\W\d]", line) for line in lines[1:]):
        spaced.insert(0, [line.split(maxsplit=1) for line in lines])
    return delimited_readings(file) + spaced


def _rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    return [cells for row in reader if any(cells := [cell.strip() for cell in row])]


def _json_rows(stored: object) -> list[Row]:
    if isinstance(stored, dict):
        return [[name, *map(_cell, label if isinstance(label, list) else [label])] for name, label in stored.items()]
    records = [record for record in stored if isinstance(record, dict)] if isinstance(stored, list) else []
    header = list(dict.fromkeys(key for record in records for key in record))
    return [header, *([_cell(record.get(key)) for key in header] for record in records)]


def _cell(value: object) -> str:
    return "" if value is None else str(value).strip()


def _matches_by_column(rows: Sequence[Row], index: NameIndex) -> dict[int, tuple[int, int]]:
    """Return how many samples a column names by their whole file name, and how many in any way.

    The first counts most, since a column of row numbers or classes matches the stems of 0.jpg, 1.jpg and so on.
    """
    found: dict[int, dict[int, bool]] = {}
    for row in rows:
        for column, cell in enumerate(row if len(row) > 1 else ()):
            if (sample := index.find(cell)) is not None:
                found.setdefault(column, {})[sample] = bool(PurePosixPath(cell).suffix)
    return {column: (sum(samples.values()), len(samples)) for column, samples in found.items()}


def _header(rows: Sequence[Row], first_match: Row, key_column: int) -> Row:
    """Find the header: the last row above the samples that is as wide as theirs, with no number or file name.

    Above a column headed as the files', numbers are headings too: those of one-hot columns.
    """
    for row in reversed(rows[: rows.index(first_match)]):
        is_data = any(re.search(r"^[-+0-9.,]+$|\.[a-zA-Z]{3,4}$", cell) for cell in row)
        if len(row) >= len(first_match) and sum(map(bool, row)) > 1:
            is_headed = row[key_column] and _FILE_HEADING.fullmatch(heading(row[key_column]))
            if is_headed or not is_data:
                return row
    return []


def heading(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip('"# ').casefold())


def _label_columns(file: Path, header: Row, rows: Sequence[Row], key_column: int, stated: Sequence[str]) -> list[int]:
    if stated:
        if missing := [name for name in stated if heading(name) not in header]:
            known = few(header, 12) or "unnamed"
            raise InputError(f"{file} has no column {missing[0]!r}.", f"Its columns are: {known}.")
        return [header.index(heading(name)) for name in stated]
    if {"xmin", "ymin"} <= set(header) and max(Counter(row[key_column] for row in rows).values()) > 1:
        raise InputError(f"{file} is a table of boxes.", "Export the boxes as COCO JSON, YOLO text or Pascal VOC XML.")
    headed = [header.index(name) for name in LABEL_HEADINGS if name in header and header.index(name) != key_column]
    if headed:
        _check_width(file, header, rows)
        return headed[:1]
    filled = sorted({column for row in rows for column, cell in enumerate(row) if cell} - {key_column})
    # pandas writes its row numbers under an empty heading.
    others = [column for column in filled if not header or column >= len(header) or header[column]]
    if not others:
        raise InputError(f"{file} names the samples, but gives them no labels.", "Add a column named `label`.")
    if any(map(_PREDICTED.search, header)):
        answers = [column for column, name in enumerate(header) if _PREDICTED.search(name) or _CONFIDENCE.search(name)]
        return [column for column in others if column not in answers]
    return others


def _check_width(file: Path, header: Row, rows: Sequence[Row]) -> None:
    if wide := next((row for row in rows if any(row[len(header) :])), None):
        raise InputError(
            f"A row of {file} has more cells than the header: {few(wide, 6)}.",
            "Put quotes round a label that holds the delimiter, and write decimals with a point.",
        )
