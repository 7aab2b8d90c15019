"""Reads class names: one a line, numbered lines, a table, JSON, a YOLO data.yaml, a label map, or from a model."""

import ast
import csv
import io
import json
import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgetpu_pipeline.data.folders import contents
from edgetpu_pipeline.data.label_kinds import FoundLabels
from edgetpu_pipeline.data.labels.classes import is_placeholder, plain, tidy
from edgetpu_pipeline.data.labels.tables import Row, delimited_readings, heading
from edgetpu_pipeline.data.splits import YAML_SUFFIXES
from edgetpu_pipeline.data.text import glance_at, read_json, read_text, read_yaml
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.support import limits
from edgetpu_pipeline.support.files import decode_text

_USUAL_FILE = re.compile(
    r"(_?classes|class[_-]?names|labels|label[_-]?map|synsets)\.(txt|pbtxt)|.*\.(names|ya?ml)"
    r"|class(es|[_-]?names)\.json|_darknet\.labels",
    re.IGNORECASE,
)
# Outside a data set's own folders, labels.txt or another YAML file is as likely to be another model's.
_FILE_ABOVE = re.compile(r".*\.names|_?classes\.txt|data(set)?\.ya?ml", re.IGNORECASE)
_MOST_REPEATED = 0.3  # ImageNet has two cranes, but `1 finger` and `2 fingers` are all one word.
_NUMBERED_LINE = re.compile(r"([0-9]+)(?:\s*[:,;]\s*|\s+)(\S.*)")
_NAMES_A_SAMPLE = re.compile(r"\.(jpe?g|png|bmp|webp|tiff?|npy)\b", re.IGNORECASE)
_NAMES_KEY = re.compile(r"""(^|[\r\n{,])["']?names["']? *:""")
_LABEL_MAP_ITEM = re.compile(r"item\s*:?\s*\{([^{}]*)\}")

# In order of preference.
_NAME_HEADINGS = ("display_name", "class_name", "name", "names", "label", "class", "category", "classes", "labels")


def read_class_names(file: Path) -> tuple[str, ...]:
    """Return the names in the order of their class numbers. A number that the file skips has the name ""."""
    return _readings(file)[0]


def fitting_class_names(file: Path, count: int | None, wanted: Sequence[str]) -> tuple[tuple[str, ...], list[Notice]]:
    """Of a file's readings, choose the one that has the `wanted` names and the model's `count` of classes."""
    readings, sought = _readings(file), set(map(plain, wanted))
    names = max(readings, key=lambda names: (sought <= set(map(plain, names)), len(names) == count))
    lines = _lines(read_text(file))
    blanks_matter = "" in lines and [name == "" for name in readings[-1]] == [line == "" for line in lines]
    if not blanks_matter or len(readings[0]) == len(names) == count:
        return names, []
    outcome = "It is taken as a class with no name." if "" in names else "It is skipped, so the later names move up."
    message = f"{file} has a blank line after {lines.index('')} names. {outcome}"
    return names, [Notice(code="class_name_blank", message=message, remedy="Remove the line, or name that class.")]


def nearby_names_files(folders: Iterable[Path], above: Iterable[Path], labels: FoundLabels | None) -> list[Path]:
    """Find the files with a usual name, such as classes.txt or data.yaml, but for the labels file."""

    def among(places: Iterable[Path], usual: re.Pattern[str]) -> list[Path]:
        files = (file for folder in places for file in contents(folder)[1] if usual.fullmatch(file.name))
        return [file for file in files if not (labels and file == labels.origin) and may_be_class_names(file)]

    return among(folders, _USUAL_FILE) or among((folder for folder in above if os.access(folder, os.R_OK)), _FILE_ABOVE)


def other_order_notices(used: Path, others: Iterable[Path]) -> Iterator[Notice]:
    """Warn of a second list of the same classes in another order, since the labels' numbers may follow either."""
    for other in others:
        with suppress(InputError):
            ours, theirs = (list(map(plain, read_class_names(file))) for file in (used, other))
            if ours != theirs and set(ours) == set(theirs):
                message = f"{used} and {other} list the classes in different orders. The first is used."
                remedy = "Remove the one that the labels do not follow."
                yield Notice(code="class_order_differs", message=message, remedy=remedy)


def _readings(file: Path) -> list[tuple[str, ...]]:
    """Return the ways to read a file, the likeliest first."""
    suffix = file.suffix.lower()
    if suffix == ".json" or suffix in YAML_SUFFIXES:
        readings = [_from_structure(read_json(file) if suffix == ".json" else read_yaml(file))]
    elif suffix in (".csv", ".tsv") and (table := _from_table(file)):
        readings = [table]
    else:
        readings = _from_text(read_text(file))
    numbered = readings[0]
    if not numbered:
        raise InputError(f"{file} has no class names.", "List one name a line, in the order of the model's classes.")
    if min(numbered) < 0:
        raise InputError(f"{file} gives a class the number {min(numbered)}.", "Use the model's own numbers, from 0.")
    limits.CLASSES.check(max(numbered) + 1, file)
    return [_in_order(reading) for reading in readings if max(reading) < limits.CLASSES.most]


def may_be_class_names(file: Path) -> bool:
    """Tell whether a file may list class names. A labels.txt may hold each sample's label instead."""
    if file.suffix.lower() in YAML_SUFFIXES:
        return bool(_NAMES_KEY.search(glance_at(file)))
    text = read_text(file)
    words = text.split()
    repeats = len(set(words)) < len(words) and all(word.isdecimal() for word in words)
    return bool(words) and not repeats and not _NAMES_A_SAMPLE.search(text)


def embedded_class_names(graph: Graph) -> tuple[str, ...]:
    """Read class names from the archive that TFLite's metadata writer or Ultralytics appends to a model."""
    with suppress(zipfile.BadZipFile, ValueError, SyntaxError, RecursionError):
        archive = zipfile.ZipFile(io.BytesIO(graph.envelope.archive))
        for name in archive.namelist():
            text = decode_text(archive.read(name))
            if text.startswith("{"):
                numbered = _from_structure(json.loads(text) if text.startswith('{"') else ast.literal_eval(text))
            else:
                numbered = _from_text(text)[0] if "label" in name.lower() else {}
            if numbered and max(numbered) < limits.CLASSES.most:
                return _in_order(numbered)
    return ()


def _in_order(numbered: dict[int, str]) -> tuple[str, ...]:
    return tuple(tidy(numbered.get(number, "")) for number in range(max(numbered) + 1))


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.rstrip().splitlines() if not line.lstrip().startswith("# ")]


def _from_text(text: str) -> list[dict[int, str]]:
    """A line's first digits may be its class's number or a part of its name. A blank line may stand for a class."""
    if items := _LABEL_MAP_ITEM.findall(text):
        return [_from_label_map(items)]
    lines = [line for line in _lines(text) if line]
    whole = dict(enumerate(map(_unquoted, lines)))
    matches = [_NUMBERED_LINE.fullmatch(line) for line in lines]
    headed = len(lines) > 2 and not matches[0] and bool(re.match(r'"?(id|index|class_?id|#)\W', lines[0], re.I))
    numbered = {int(match[1]): _unquoted(match[2]) for match in matches if match}
    # Names may begin with a number, as `20 km/h` does. Class numbers count up from the start.
    if len(numbered) != len(lines) - headed or min(numbered, default=0) > 1:
        return [whole, {number: _unquoted(line) if line else "" for number, line in enumerate(_lines(text))}]
    if headed or not all(re.match(r"\d+ [^\s:,;]", line) for line in lines):
        return [numbered]
    words = [plain(name).removesuffix("s") for name in numbered.values() if not is_placeholder(name)]
    return [whole, numbered] if len(set(words)) < (1 - _MOST_REPEATED) * len(words) else [numbered, whole]


def _unquoted(name: str) -> str:
    return next(csv.reader([name]))[0] if name[0] == '"' == name[-1] else name


def _from_label_map(items: list[str]) -> dict[int, str]:
    """TensorFlow's label maps count from 1, and its detectors from 0."""
    numbered = {}
    for item in items:
        fields = dict(re.findall(r"""(\w+)\s*:\s*["']?([^"'\n]+)""", item))
        if (number := fields.get("id", "").strip(" ,\r")).isdecimal() and int(number):
            numbered[int(number) - 1] = fields.get("display_name", fields.get("name", ""))
    return numbered


def _from_structure(stored: Any) -> dict[int, str]:
    if isinstance(stored, dict):
        inner = next((stored[key] for key in ("names", "id2label", "classes", "labels") if key in stored), None)
        stored = inner if isinstance(inner, dict | list) else stored
    if isinstance(stored, list):
        stored = dict(enumerate(stored))
    if not isinstance(stored, dict):
        return {}
    if all(type(number) is int for number in stored.values()):  # Keras's class_indices.
        return {number: str(name) for name, number in stored.items()}
    numbered = {int(number): _one_name(name) for number, name in stored.items() if str(number).isdecimal()}
    return numbered if any(numbered.values()) and 2 * len(numbered) > len(stored) else {}


def _one_name(name: Any) -> str:
    """ImageNet's index gives ["n01440764", "tench"]."""
    words = name if isinstance(name, list) else [name]
    return " ".join(str(word).strip() for word in words if isinstance(word, str | int))


def _from_table(file: Path) -> dict[int, str] | None:
    """Return names by number, or None if no column holds the numbers or is headed as the names."""
    for rows in delimited_readings(file):
        first = next((place for place, row in enumerate(rows) if any(map(_is_number, row))), len(rows))
        headers = [[heading(cell) for cell in row] for row in rows[: first if first < len(rows) else 1]]
        headed = next((row.index(name) for name in _NAME_HEADINGS for row in headers if name in row), None)
        if first < len(rows) and (numbered := _numbered(rows[first:], headed)):
            return numbered
        if first == len(rows) and headed is not None and len(rows[0]) > 1:
            return dict(enumerate(_cell(row, headed) for row in rows[1:]))
    return None


def _numbered(rows: list[Row], name_column: int | None) -> dict[int, str] | None:
    rows = [row for row in rows if sum(map(bool, row)) > 1]
    columns = [[_cell(row, column) for row in rows] for column in range(max(map(len, rows), default=0))]
    numbers = next((cells for cells in columns if all(map(_is_number, cells)) and _counts_classes(cells)), None)
    texts = [cells for cells in columns if any(cell and not _is_number(cell) for cell in cells)]
    # Several texts with no heading are all the name's parts, as in `0,n01440764,tench`.
    if numbers is None or not texts or (name_column is None and len(texts) > 1):
        return None
    names = texts[0] if name_column is None else [_cell(row, name_column) for row in rows]
    return {int(float(number)): name for number, name in zip(numbers, names, strict=True)}


def _counts_classes(cells: list[str]) -> bool:
    """Tell class numbers from sample counts or colours: they are distinct, and start at 0 or 1."""
    return len(set(cells)) == len(cells) and min(map(float, cells)) <= 1


def _is_number(cell: str) -> bool:
    return cell.removesuffix(".0").isdecimal() and len(cell) < 12


def _cell(row: Row, column: int) -> str:
    return row[column] if column < len(row) else ""
