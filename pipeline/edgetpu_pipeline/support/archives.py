"""Unpacks tar and zip files, and lets nothing in them reach outside the folder."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.support import limits
from edgetpu_pipeline.support.scratch import scratch_folder

SUFFIXES = (".zip", ".whl", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, KeyError)


def unpack(archive: Path, folder: Path) -> None:
    """Make `folder`, which must be absent or empty, with the archive's contents. It appears whole or not at all."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(folder.parent) as scratch:
            (partial := scratch / "contents").mkdir()
            # Tar goes first, since a tar that ends with a zip passes for a zip too.
            (_unpack_tar if tarfile.is_tarfile(archive) else _unpack_zip)(archive, partial)
            _move_into_place(partial, folder)
    except _DAMAGE as error:
        raise InputError(
            f"{archive.name} is not a whole tar or zip archive: {error}.", "Download it again, and compare the sizes."
        ) from error
    except OSError as error:
        raise InputError(
            f"Cannot unpack {archive} into {folder}: {error.strerror or error}.",
            "Check both paths, and the free space.",
        ) from error


def _unpack_tar(archive: Path, folder: Path) -> None:
    """Unpack member by member, since tarfile's own safe filter is missing from Debian 12's Python 3.11.2."""
    with tarfile.open(archive) as tar:
        _check_members(archive, ((member.name, member.size) for member in tar))
        for member in tar:
            path = folder / member.name
            if (
                member.isdev()
                or _leaves(folder, path)
                or (member.islnk() and _leaves(folder, folder / member.linkname))
            ):
                raise _unsafe(archive, member.name)
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.issym():
                path.symlink_to(member.linkname)
            elif member.islnk():
                path.hardlink_to((folder / member.linkname).resolve())
            elif content := tar.extractfile(member):
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
                path.chmod(0o755 if member.mode & 0o100 else 0o644)
        # Links are judged last, since a later one can change where an earlier one leads.
        for member in tar:
            if member.issym() and _leaves(folder, folder / member.name):
                raise _unsafe(archive, member.name)


def _leaves(folder: Path, path: Path) -> bool:
    return not path.resolve().is_relative_to(folder.resolve())


def _unpack_zip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        _check_members(archive, ((member.filename, member.file_size) for member in zipped.infolist()))
        for member in zipped.infolist():
            path = Path(zipped.extract(member, folder))
            if (member.external_attr >> 16) & 0o100:  # zipfile drops the mark of an executable.
                path.chmod(0o755)


def _check_members(archive: Path, members: Iterable[tuple[str, int]]) -> None:
    total = 0
    for count, (name, size) in enumerate(members, start=1):
        total += size
        if _escapes(name):
            raise _unsafe(archive, name)
        limits.ARCHIVE_SIZE.check(total, archive.name)
        limits.ARCHIVE_FILES.check(count, archive.name)
        limits.NESTING.check(len(PureWindowsPath(name).parents) - 1, archive.name)


def _escapes(name: str) -> bool:
    path = PureWindowsPath(name)  # The stricter reading: both kinds of slash, and drives.
    return bool(path.anchor) or ".." in path.parts


def _unsafe(archive: Path, name: str) -> InputError:
    return InputError(
        f"{archive.name} is unsafe: {name!r} is a device, or leads outside its folder. Nothing was unpacked.",
        "Get the archive from a source that you trust.",
    )


def _move_into_place(partial: Path, folder: Path) -> None:
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()
    try:
        partial.rename(folder)
    except OSError:
        # Another process may have unpacked the same archive meanwhile.
        if not folder.is_dir() or _listing(folder) != _listing(partial):
            raise


def _listing(folder: Path) -> set[Path]:
    return {path.relative_to(folder) for path in folder.rglob("*")}
