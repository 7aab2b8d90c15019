"""Puts a build's files in its folder: all of them, or none."""

import os
import signal
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.files import nearest_existing
from edgetpu_pipeline.records.report import REPORT_FILE, Report
from edgetpu_pipeline.report.html import render_report

HTML_FILE = "report.html"
FAILED_FOLDER = "not_compiled"


def check_writable(folder: Path) -> None:
    """Fail before the work, not after it."""
    nearest = nearest_existing(folder)
    if not nearest.is_dir():
        raise InputError(f"Cannot build into {folder}: {nearest} is a file.", "Give a folder as --out.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot build into {folder}: {nearest} is not writable.", "Give another folder as --out.")


def previous_report(folder: Path) -> Report | None:
    try:
        return Report.load(folder / REPORT_FILE)
    except InputError:
        return None


def folder_for(out: Path, *, compiler_is_missed: bool) -> Path:
    """A build that the compiler let down does not replace a good compiled one: it goes in a folder of its own."""
    previous = previous_report(out) if compiler_is_missed else None
    return out / FAILED_FOLDER if previous and previous.passed and previous.compiled else out


def save_report(report: Report, folder: Path) -> None:
    _replace_files(folder, _report_files(report), obsolete=set())


def publish(report: Report, contents: Mapping[str, bytes], folder: Path) -> None:
    """Write the files and the report, and remove what only the build before had. Other files stay."""
    previous = previous_report(folder)
    obsolete = {file.name for file in previous.files if file.name == Path(file.name).name} if previous else set()
    _replace_files(folder, {**contents, **_report_files(report)}, obsolete - contents.keys())


def _report_files(report: Report) -> dict[str, bytes]:
    # report.json comes last: until it is there, its predecessor's hashes disown the new files.
    return {HTML_FILE: render_report(report).encode(), REPORT_FILE: report.model_dump_json(indent=1).encode() + b"\n"}


def _replace_files(folder: Path, contents: Mapping[str, bytes], obsolete: set[str]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=folder) as staging:
            for name, content in contents.items():
                Path(staging, name).write_bytes(content)
            with _uninterrupted():
                for name in obsolete:
                    (folder / name).unlink(missing_ok=True)
                for name in contents:
                    Path(staging, name).replace(folder / name)
    except OSError as error:
        remedy = "Free some space, or give another folder as --out."
        raise InputError(f"Cannot write the build to {folder}: {error.strerror}.", remedy) from error


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C and SIGTERM for the instant that the renames take."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    handlers = {number: signal.signal(number, lambda caught, _: held.append(caught)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])
