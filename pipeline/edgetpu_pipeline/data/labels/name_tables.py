"""Class names in a table: a column of names, and perhaps one of numbers."""

from pathlib import Path

from edgetpu_pipeline.data.labels.tables import Row, delimited_readings, heading

# In order of preference.
_NAME_HEADINGS = ("display_name", "class_name", "name", "names", "label", "class", "category", "classes", "labels")


def read_name_table(file: Path) -> dict[int, str] | None:
    """Names by number, or None if no column holds the numbers or is headed as the names."""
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
    """As against a count of samples, or a colour."""
    return len(set(cells)) == len(cells) and min(map(float, cells)) <= 1


def _is_number(cell: str) -> bool:
    return cell.removesuffix(".0").isdecimal() and len(cell) < 12


def _cell(row: Row, column: int) -> str:
    return row[column] if column < len(row) else ""
