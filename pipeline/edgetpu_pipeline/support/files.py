"""Atomic writes, content hashes and the cache folder."""

import hashlib
import io
import json
import os
import stat
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.support import limits
from edgetpu_pipeline.support.scratch import scratch_folder

CACHE_VARIABLE = "EDGETPU_PIPELINE_CACHE"


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("edgetpu-pipeline")).absolute()


def nearest_existing(folder: Path) -> Path:
    """Return the folder itself, or else the place where making it would begin."""
    return next(path for path in (folder, *folder.parents) if path.exists())


def as_on_disk(path: Path) -> Path:
    """Find a typed path on disk. Names from macOS may store their accents in another Unicode normal form."""
    found = Path()
    for name in path.parts:
        spellings = [] if name.isascii() else [name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))]
        found /= next((spelling for spelling in spellings if os.path.lexists(found / spelling)), name)
    return found


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` once the block has ended well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(path.parent) as scratch:
        yield scratch / path.name
        (scratch / path.name).replace(path)


def write_atomically(path: Path, content: bytes | str) -> None:
    try:
        with atomic_path(path) as partial:
            partial.write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}.", "Free some space, or choose a folder that you may write to."
        ) from error


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report a failure to read a file or folder that the user named as bad input."""
    try:
        if stat.S_IFMT(path.stat().st_mode) in (stat.S_IFCHR, stat.S_IFBLK):  # It may never end.
            raise InputError(f"{path} is a device, not a file.", "Check the path.")
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path and its permissions.") from error


def read_bytes(path: Path) -> bytes:
    with reading(path):
        return path.read_bytes()


def decode_text(content: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, or the UTF-16 that PowerShell saves, with any line endings. No legacy code page is guessed."""
    return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), errors).read()


def readable(name: str) -> str:
    """Return a file's name as valid text. Bytes that are not UTF-8 become replacement characters."""
    return name.encode(errors="surrogateescape").decode(errors="replace")


def files_under(path: Path) -> list[Path]:
    """Return a file itself, or all that a folder holds, in order and without hidden ones."""
    found, pending = [], [path]
    while pending:
        if not (entry := pending.pop()).is_dir():
            found.append(entry)
            continue
        limits.NESTING.check(len(entry.parts) - len(path.parts), path)
        with reading(entry):
            shown = (inner for inner in entry.iterdir() if inner.name[0] != "." and inner.name != "__pycache__")
            pending += [inner for inner in shown if inner.is_file() or (inner.is_dir() and not inner.is_symlink())]
    return sorted(found)


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def sha256_of_path(path: Path) -> str:
    """Hash a file, or the names and contents of a folder's files."""
    if not path.is_dir():
        with reading(path), path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    digest = hashlib.sha256()
    for file in files_under(path):
        digest.update(os.fsencode(file.relative_to(path).as_posix()) + b"\0" + sha256_of_path(file).encode())
    return digest.hexdigest()
