"""The history: one line of JSON for each model of each run, only ever appended to."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import ValidationError

from edgetpu_pipeline.commands.regress.baseline import Reading
from edgetpu_pipeline.commands.regress.results import ModelResult, Status
from edgetpu_pipeline.records.base import Record
from edgetpu_pipeline.support.files import read_bytes


class HistoryEntry(Record):
    format_version: Literal[1]
    time: str
    model: str
    status: Status
    figures: tuple[Reading, ...] = ()
    failed: tuple[str, ...] = ()  # The names of checks.
    causes: tuple[str, ...] = ()


class History(NamedTuple):
    entries: list[HistoryEntry]  # Oldest first.
    unreadable_lines: int


def append(file: Path, results: Iterable[ModelResult]) -> None:
    """The lines are on the disk when this returns. A kill before that spoils no line but the one being written."""
    lines = [_entry(result).model_dump_json(exclude_defaults=True) for result in results if result.status != "skipped"]
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a+b") as stream:
        stream.seek(max(stream.tell() - 1, 0))
        if stream.read(1) not in (b"", b"\n"):
            stream.write(b"\n")
        stream.write("".join(f"{line}\n" for line in lines).encode())
        stream.flush()
        os.fsync(stream.fileno())


def read_history(file: Path) -> History:
    """Lines that are torn, or from a later release, are counted and left as they are."""
    entries, unreadable = [], 0
    for line in filter(bytes.strip, read_bytes(file).splitlines() if file.exists() else ()):
        try:
            entries.append(HistoryEntry.model_validate_json(line))
        except ValidationError:
            unreadable += 1
    return History(sorted(entries, key=lambda entry: entry.time), unreadable)


def _entry(result: ModelResult) -> HistoryEntry:
    return HistoryEntry(
        format_version=1,
        time=result.time,
        model=result.name,
        status=result.status,
        figures=tuple(check.current for check in result.checks if check.current),
        failed=tuple(check.name for check in result.failures),
        causes=result.causes,
    )
