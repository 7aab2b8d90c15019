"""Atomic writes, content hashes and the cache folder."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from edgetpu_pipeline.errors import InputError

CACHE_VARIABLE = "EDGETPU_PIPELINE_CACHE"


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("edgetpu-pipeline")).absolute()


def nearest_existing(folder: Path) -> Path:
    """The folder itself, or else the place where making it would begin."""
    return next(path for path in (folder, *folder.parents) if path.exists())


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` once the block has ended well."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str) -> None:
    try:
        with atomic_path(path) as partial:
            partial.write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}.", "Free some space, or choose a folder that you may write to."
        ) from error


def read_bytes(path: Path) -> bytes:
    """Read a file that the user named."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path and its permissions.") from error


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def sha256_of_path(path: Path) -> str:
    """Hash a file, or the names and contents of a folder's files, leaving out hidden ones."""
    if not path.is_dir():
        try:
            with path.open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path and its permissions.") from error
    digest = hashlib.sha256()
    for file in sorted(path.rglob("*")):
        relative = file.relative_to(path)
        if file.is_file() and not any(part.startswith(".") or part == "__pycache__" for part in relative.parts):
            digest.update(os.fsencode(relative.as_posix()) + b"\0" + sha256_of_path(file).encode())
    return digest.hexdigest()
