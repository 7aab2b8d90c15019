"""Notices a file that changes after it was hashed, so that no result is filed under the hash of other contents."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.support.files import files_under

T = TypeVar("T")


class _Stamp(NamedTuple):
    """A program can put the size and `modified` back as they were, but not `touched`."""

    size: int = -1
    modified: int = 0
    touched: int = 0

    @classmethod
    def of(cls, file: Path) -> "_Stamp":
        try:
            status = file.stat()
        except OSError:
            return cls()
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@dataclass(frozen=True)
class _Watched:
    stamps: dict[Path, _Stamp]
    still_hashes_the_same: Callable[[], bool]


class Watch:
    def __init__(self) -> None:
        self._groups: list[_Watched] = []

    def hashed(self, paths: Iterable[Path], digest: Callable[[], T]) -> T:
        """Return `digest()`, which covers these files and folders, and watch them from now on."""
        stamps = {file: _Stamp.of(file) for path in dict.fromkeys(paths) for file in files_under(path)}
        first = digest()
        self._groups.append(_Watched(stamps, lambda: digest() == first))
        return first

    def is_untouched(self) -> bool:
        """Raise an error if a file changed. Return False if one was only touched, as backup programs do."""
        untouched = True
        for group in self._groups:
            if touched := {file: now for file, then in group.stamps.items() if (now := _Stamp.of(file)) != then}:
                written = [file for file, now in touched.items() if now[:2] != group.stamps[file][:2]]
                if written or not group.still_hashes_the_same():
                    file = (written or list(touched))[0]
                    raise InputError(f"{file} changed while it was in use.", "Run the command again.")
                untouched = False
        return untouched
