"""Keeps each stage's result under a hash of its inputs, our own code and the tools' versions."""

import os
import pickle
import platform
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from edgetpu_pipeline.files import atomic_path, cache_folder, sha256
from edgetpu_pipeline.tools import code_digest, tool_versions

T = TypeVar("T")

MAX_CACHE_BYTES = 2 << 30
_DIGEST_LENGTH = 64


def fingerprint(*parts: object) -> str:
    """A hash of values whose `repr` says all there is to them: text, numbers, records, and tuples of these."""
    return sha256(repr(parts).encode(errors="backslashreplace"))


@dataclass(frozen=True)
class StageCache:
    """With `reuse` off, every stage runs again. A cache that is damaged or cannot be written only costs time."""

    reuse: bool = True

    def get(self, stage: str, key: str, compute: Callable[[], T], keep: Callable[[T], bool] = lambda _: True) -> T:
        name = fingerprint(key, code_digest(), tool_versions(), platform.machine())
        entry = cache_folder() / "stages" / f"{stage}-{name}"
        if self.reuse and (stored := _read(entry)):
            return pickle.loads(stored)
        result = compute()
        if keep(result):
            with suppress(OSError):
                _write(entry, pickle.dumps(result, pickle.HIGHEST_PROTOCOL))
                _drop_least_recently_used(entry.parent)
        return result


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
    entries = [(entry.stat(), entry) for entry in folder.iterdir()]
    total = 0
    for status, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
        total += status.st_size
        if total > MAX_CACHE_BYTES:
            entry.unlink(missing_ok=True)
