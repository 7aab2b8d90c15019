"""Puts a build's files in its folder: all of them, or none.

They are written to a scratch folder first. One rename to `_INCOMING` then commits the build, and its files are moved
in. Should the process be killed among those moves, the next one to look at the folder finishes them.
"""

import json
import os
import signal
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.recipe.consent import remember_consent
from edgetpu_pipeline.records.report import REPORT_FILE, Report
from edgetpu_pipeline.report.html import render_report
from edgetpu_pipeline.stages.ownership import HTML_FILE, own_files, plan_changes, stored_report
from edgetpu_pipeline.stages.state import Build
from edgetpu_pipeline.support.files import nearest_existing
from edgetpu_pipeline.support.scratch import locked, scratch_folder

FAILED_FOLDER = "not_compiled"
_INCOMING = ".edgetpu-incoming"
_OBSOLETE = ".obsolete"  # In `_INCOMING`: the names of the files that only the build before had.


class NotCompiledError(ToolError):
    """The compiler failed, or is required and missing. All else was written to `folder`."""

    def __init__(self, report: Report, folder: Path) -> None:
        super().__init__(report.compilation.cause, report.compilation.remedy)
        self.report, self.folder = report, folder


def check_writable(folder: Path) -> None:
    """Fail before the work, not after it."""
    nearest = nearest_existing(folder)
    if not nearest.is_dir():
        raise InputError(f"Cannot build into {folder}: {nearest} is a file.", "Give a folder as --out.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot build into {folder}: {nearest} is not writable.", "Give another folder as --out.")


def previous_report(folder: Path) -> Report | None:
    with _in_sole_charge(folder):
        return stored_report(folder)


def folder_for(out: Path, *, compiler_is_missed: bool) -> Path:
    """A build that the compiler let down does not replace a good compiled one: it goes in a folder of its own."""
    previous = previous_report(out) if compiler_is_missed else None
    is_good = previous and previous.compiled and all(gate.status != "failed" for gate in previous.gates)
    return out / FAILED_FOLDER if is_good else out


def publish(build: Build) -> None:
    folder = folder_for(build.recipe.out, compiler_is_missed=build.compiler_is_missed)
    before = previous_report(folder)
    if before and before.failed_on_device and before.files == build.report.files:
        build.report = build.report.with_device_verdict(before)  # The same bytes would fail there again.
    build.report = write_build(build.report, {name: content for _, name, content in build.files}, folder)
    remember_consent(build.report.recipe, folder)
    if build.compiler_is_missed:
        raise NotCompiledError(build.report, folder)


def write_build(report: Report, contents: Mapping[str, bytes], folder: Path, offered: Collection[str] = ()) -> Report:
    """Write the files and the report, and remove what only the build before had. Other files stay.

    The report that is returned also says what was backed up, and what lies in the folder that could mislead.
    """
    with _staged(contents, folder) as staged, _in_sole_charge(folder):
        changes = plan_changes(report, contents, folder, offered)
        report = report.model_copy(update={"notices": (*report.notices, *changes.notices)})
        backups = {backup: (folder / name).read_bytes() for name, backup in changes.backups.items()}
        obsolete = sorted(changes.removed | (changes.backups.keys() - contents.keys()))
        for name, content in {**backups, _OBSOLETE: json.dumps(obsolete).encode(), **_report_files(report)}.items():
            (staged / name).write_bytes(content)
        _commit(staged, folder)
    remove_build(folder / FAILED_FOLDER, spared_for=report)
    return report


def save_report(report: Report, folder: Path) -> None:
    """Replace the report of a build that is in the folder."""
    with _staged(_report_files(report), folder) as staged, _in_sole_charge(folder):
        stored = stored_report(folder)
        if stored and (stored.files, stored.hashes) != (report.files, report.hashes):
            raise InputError(f"Another build has taken this one's place in {folder}.", "Run the command again.")
        _commit(staged, folder)


def remove_build(folder: Path, spared_for: Report | None = None) -> None:
    """Remove a build's own files, and the folder too if that leaves it empty. The inputs of `spared_for` stay."""
    with _in_sole_charge(folder):
        if report := stored_report(folder):
            names = own_files(report, folder)
            if spared_for:
                names &= own_files(report.model_copy(update={"recipe": spared_for.recipe}), folder)
            _remove((*names, HTML_FILE, REPORT_FILE), folder)
        with suppress(OSError):
            folder.rmdir()


def _report_files(report: Report) -> dict[str, bytes]:
    """A path may hold bytes that are not UTF-8. JSON's escapes keep them, and pydantic's own writer refuses them."""
    stored = json.dumps(report.model_dump(), indent=1, ensure_ascii=False).encode(errors="backslashreplace")
    return {HTML_FILE: render_report(report).encode(errors="replace"), REPORT_FILE: stored + b"\n"}


def _remove(names: Iterable[str], folder: Path) -> None:
    for file in filter(Path.is_file, (folder / name for name in names)):
        file.unlink()


@contextmanager
def _staged(contents: Mapping[str, bytes], folder: Path) -> Iterator[Path]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with scratch_folder(folder) as scratch:
            (staged := scratch / _INCOMING).mkdir()
            for name, content in contents.items():
                (staged / name).write_bytes(content)
            yield staged
    except OSError as error:
        remedy = "Free some space, or give another folder as --out."
        raise InputError(f"Cannot write the build to {folder}: {error.strerror}.", remedy) from error


@contextmanager
def _in_sole_charge(folder: Path) -> Iterator[None]:
    """Keep other processes out, and finish what a killed one began."""
    with locked(folder):
        if (folder / _INCOMING).is_dir():
            _move_in(folder)
        yield


def _commit(staged: Path, folder: Path) -> None:
    with _uninterrupted():
        staged.rename(folder / _INCOMING)
        _move_in(folder)


def _move_in(folder: Path) -> None:
    incoming = folder / _INCOMING
    if (incoming / REPORT_FILE).exists():
        if (listing := incoming / _OBSOLETE).exists():
            # The listing may have come with a received folder, so it is believed only of the build's own files.
            _remove(own_files(stored_report(folder), folder).intersection(json.loads(listing.read_bytes())), folder)
            listing.unlink()
        # report.json comes last: until it is there, its predecessor's hashes disown the new files.
        for file in sorted(incoming.iterdir(), key=lambda file: file.name == REPORT_FILE):
            file.replace(folder / file.name)
    incoming.rmdir()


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
