"""Keeps each stage's result under a hash of its inputs, our own code and the tools' versions."""

import os
import pickle
import platform
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from edgetpu_pipeline.support.files import atomic_path, cache_folder, sha256
from edgetpu_pipeline.support.isolation import noting_mishaps
from edgetpu_pipeline.support.tools import code_digest, tool_versions
from edgetpu_pipeline.support.watch import Watch

T = TypeVar("T")

MAX_CACHE_BYTES = 2 << 30
MAX_LOGS = 200
_DIGEST_LENGTH = 64


def fingerprint(*parts: object) -> str:
    """A hash of values whose `repr` says all there is to them: text, numbers, records, and tuples of these."""
    return sha256(repr(parts).encode(errors="backslashreplace"))


@dataclass(frozen=True)
class StageCache:
    """With `reuse` off, every stage runs again. A cache that is damaged or cannot be written only costs time.

    A result is not kept if a file that `watch` has hashed was touched since, or if a child process met with bad luck.
    """

    reuse: bool = True
    watch: Watch = field(default_factory=Watch)

    def get(self, stage: str, key: str, compute: Callable[[], T], keep: Callable[[T], bool] = lambda _: True) -> T:
        name = fingerprint(key, code_digest(), tool_versions(), platform.machine())
        entry = cache_folder() / "stages" / f"{stage}-{name}"
        if self.reuse and (stored := _read(entry)):
            return pickle.loads(stored)
        with noting_mishaps() as mishaps:
            result = compute()
        if self.watch.is_untouched() and not mishaps and keep(result):
            with suppress(OSError):
                _write(entry, pickle.dumps(result, pickle.HIGHEST_PROTOCOL))
                _drop_least_recently_used(entry.parent)
        return result


def new_log(name: str) -> Path | None:
    """An empty log, in place of the last one of that name. None if the cache cannot be written."""
    log = cache_folder() / "logs" / f"{name}.log"
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_bytes(b"")
        for old, _ in _newest_first(log.parent)[MAX_LOGS:]:
            old.unlink(missing_ok=True)
    except OSError:
        return None
    return log


def _read(entry: Path) -> bytes | None:
    try:
        content = entry.read_bytes()
        os.utime(entry)
    except OSError:
        return None
    digest, payload = content[:_DIGEST_LENGTH], content[_DIGEST_LENGTH:]
    return payload if digest == sha256(payload).encode() else None


def _write(entry: Path, payload: bytes) -> None:
    with atomic_path(entry) as partial:
        partial.write_bytes(sha256(payload).encode() + payload)


def _drop_least_recently_used(folder: Path) -> None:
    total = 0
    for entry, status in _newest_first(folder):
        total += status.st_size
        if total > MAX_CACHE_BYTES:
            entry.unlink(missing_ok=True)


def _newest_first(folder: Path) -> list[tuple[Path, os.stat_result]]:
    found = []
    for file in filter(Path.is_file, folder.iterdir()):
        with suppress(FileNotFoundError):  # Another build has just dropped it.
            found.append((file, file.stat()))
    return sorted(found, key=lambda pair: -pair[1].st_mtime_ns)
