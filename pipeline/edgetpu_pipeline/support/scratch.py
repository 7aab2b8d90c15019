"""Locks on folders, and temporary folders that are cleared away even after a kill."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_PREFIX = ".edgetpu-tmp-"


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[bool]:
    """Yield whether the lock was had: Windows and some network drives have none. It ends with its process."""
    with ExitStack() as held:
        try:
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            held.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # Closing is not enough while a fork has it open.
            is_locked = True
        except (ImportError, OSError):
            is_locked = False
        yield is_locked


@contextmanager
def scratch_folder(within: Path | None = None) -> Iterator[Path]:
    """An empty folder for the length of the block. If its process is killed, the next one made there removes it."""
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
