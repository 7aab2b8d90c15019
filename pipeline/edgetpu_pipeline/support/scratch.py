"""Locks on folders, and temporary folders that are cleared away even after a kill."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PREFIX = ".edgetpu-tmp-"


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[bool]:
    """Lock a folder, and yield whether that worked: Windows and some network drives cannot lock one.

    The folder itself is locked, so no lock file is left among a build's files. The lock ends with its process.
    """
    import filelock  # It is slow to import, and commands that only read never need it.

    with ExitStack() as held:
        is_locked = False
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | getattr(os, "O_DIRECTORY", 0))
            held.callback(os.close, descriptor)
            if is_locked := filelock.lock_descriptor(descriptor, blocking=wait):
                held.callback(filelock.unlock_descriptor, descriptor)  # A fork may still have it open.
        yield is_locked


@contextmanager
def scratch_folder(within: Path | None = None) -> Iterator[Path]:
    """Yield an empty temporary folder. If its process is killed, the next call in the same place removes it."""
    within = within or Path(tempfile.gettempdir())
    _remove_abandoned(within)
    folder = Path(tempfile.mkdtemp(prefix=".", dir=within))
    with locked(folder):
        try:
            # Only now, or another process could take it for abandoned.
            folder = folder.rename(within / f"{_PREFIX}{folder.name[1:]}")
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned(within: Path) -> None:
    for folder in within.glob(f"{_PREFIX}*"):
        with locked(folder, wait=False) as is_abandoned:
            if is_abandoned:
                shutil.rmtree(folder, ignore_errors=True)
