"""Tells a build's own files from the user's, so that publishing replaces and removes only the former."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.recipe.base import split_function
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.report import REPORT_FILE, Report
from edgetpu_pipeline.support.files import read_bytes, sha256_of_path

HTML_FILE = "report.html"
ADOPTED = "adopted"  # The code of the notice that `adopt` leaves in a report.
_REPORT_START = b'{\n "format_version"'
_ELSEWHERE = "Give another folder as --out, or move that file away."


@dataclass(frozen=True)
class Changes:
    """What must happen to a folder's files before a build moves in. `backups` gives each file's new name."""

    removed: frozenset[str]
    backups: Mapping[str, str]
    notices: tuple[Notice, ...]


def stored_report(folder: Path) -> Report | None:
    try:
        return Report.load(folder / REPORT_FILE)
    except InputError:
        return None


def own_files(report: Report | None, folder: Path) -> set[str]:
    """The files that are still as this build wrote them, and that it did not read."""
    if report is None:
        return set()
    paths = {folder / file.name: file for file in report.files if file.name == Path(file.name).name}
    intact = (path for path, file in paths.items() if path.is_file() and sha256_of_path(path) == file.sha256)
    return {path.name for path in intact if not _is_input(path, report)}


def plan_changes(report: Report, contents: Mapping[str, bytes], folder: Path, offered: Collection[str]) -> Changes:
    """Refuse to replace a file of the user's. Those that they `offered`, or edited after a build, are backed up."""
    previous = stored_report(folder)
    is_damaged = _check_report_files(folder, previous)
    own, listed = own_files(previous, folder), {file.name for file in previous.files} if previous else set()
    adopted = own & _adopted_files(previous)
    obsolete = {name for name in own - contents.keys() if not _is_input(folder / name, report)}
    backed_up = obsolete & adopted
    for name, content in contents.items():
        path = folder / name
        if not path.exists() or (path.is_file() and read_bytes(path) == content):
            continue
        if _is_input(path, report):
            raise InputError(f"The build would overwrite {path}, which is one of its inputs.", _ELSEWHERE)
        if path.is_dir() or not (name in listed or name in offered or is_damaged):
            raise _not_ours(path)
        if name not in own or name in adopted:
            backed_up.add(name)
    backups = {name: _free_name(folder, name) for name in sorted(backed_up)}
    strays = _stray_compiled_files(report, folder, {*contents, *obsolete})
    return Changes(frozenset(obsolete - backed_up), backups, (*_backup_notices(backups), *strays))


def _check_report_files(folder: Path, previous: Report | None) -> bool:
    """Return whether the folder has a report of ours that no longer opens, and so cannot list its files."""
    report, page = folder / REPORT_FILE, folder / HTML_FILE
    if previous:
        return False
    if report.exists():
        if not _REPORT_START.startswith(read_bytes(report)[: len(_REPORT_START)]):
            raise _not_ours(report)
        return True
    if page.exists() and b"edgetpu-pipeline" not in read_bytes(page):
        raise _not_ours(page)
    return False


def _not_ours(path: Path) -> InputError:
    return InputError(f"The build would overwrite {path}, which no build in that folder wrote.", _ELSEWHERE)


def _adopted_files(report: Report | None) -> set[str]:
    """No build here can make these again."""
    if not (report and any(notice.code == ADOPTED for notice in report.notices)):
        return set()
    return {file.name for file in report.files_of("compiled")}


def _is_input(path: Path, report: Report) -> bool:
    inputs = (Path((split_function(text) or (text,))[0]) for text in _texts(report.recipe))
    return any(each.is_absolute() and each.is_file() and each.samefile(path) for each in inputs)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _free_name(folder: Path, name: str) -> str:
    number = 1
    while (folder / f"{name}.{number}.bak").exists():
        number += 1
    return f"{name}.{number}.bak"


def _backup_notices(backups: Mapping[str, str]) -> Iterator[Notice]:
    for name, backup in backups.items():
        message = f"{name} was edited or made elsewhere, so it is kept as {backup}."
        yield Notice(code="file_backed_up", message=message, remedy="Delete that if you do not need it.")


def _stray_compiled_files(report: Report, folder: Path, accounted: Collection[str]) -> Iterator[Notice]:
    for path in sorted(folder.glob("*_edgetpu.tflite")):
        if path.name not in accounted:
            yield Notice(
                code="stray_compiled_file",
                message=f"{path.name} lies in the folder, and is no part of this build: it may hold an older model.",
                remedy=f"Do not run it with this build's files. If it was compiled from {report.name}_quant.tflite, "
                "`edgetpu-pipeline adopt` checks that and takes it in.",
            )
