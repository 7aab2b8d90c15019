"""Installs the user's own copy of the compiler into the cache. Its licence forbids us to ship it."""

import re
from collections.abc import Callable
from pathlib import Path

from edgetpu_pipeline.container.compiler import runs_natively
from edgetpu_pipeline.edgetpu.compiler.run import BINARIES, PROGRAM, installed_folder, probe_compiler
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.support import downloads
from edgetpu_pipeline.support.archives import unpack
from edgetpu_pipeline.support.files import read_bytes, sha256_of_path
from edgetpu_pipeline.support.scratch import scratch_folder

# Google's apt repository is gone. This is a third party's copy of its last package, 16.0.
DEFAULT_SOURCE = "https://github.com/ultralytics/assets/releases/download/v0.0.0/edgetpu-compiler_16.0_amd64.tar.gz"
DEFAULT_SHA256 = "f9a97adbf2ff621d24a91721191264f2abc3c1db31e63d9a266d988f907269ce"

LICENCE_SUMMARY = (
    "The Edge TPU compiler is Google's closed software, under a licence of its own. It comes with no warranty.\n"
    "You may not copy, redistribute, sublicense, modify or reverse engineer it, nor offer it as a service.\n"
    "So do not publish an image that contains it."
)

_AR_MAGIC = b"!<arch>\n"
_AR_HEADER_BYTES = 60
_MAX_NOTICE_BYTES = 1 << 16


def install_compiler(source: str, sha256: str, accept: Callable[[str], None]) -> Path:
    """Return the launcher's path. `accept` is given the licence terms, and raises an error if they are declined."""
    if not re.fullmatch(r"[0-9a-fA-F]{64}", sha256):
        raise InputError(f"{sha256!r} is not a SHA-256.", "Give its 64 hexadecimal digits.")
    destination = installed_folder()
    destination.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(destination.parent) as scratch:
        archive = _checked_archive(source, sha256.lower(), scratch)
        unpack(_debian_payload(archive, scratch) or archive, scratch / "unpacked")
        accept(_licence_terms(scratch / "unpacked"))
        new = _collected(_launcher_in(scratch / "unpacked", source), scratch / "new")
        if runs_natively():
            probe_compiler(new / PROGRAM)
        if destination.exists():
            destination.rename(scratch / "old")
        new.rename(destination)
    return destination / PROGRAM


def _checked_archive(source: str, sha256: str, scratch: Path) -> Path:
    if "://" in source:
        downloads.fetch(source, sha256, scratch / "download")
        return scratch / "download"
    archive = Path(source).expanduser()
    if not archive.is_file():
        raise InputError(f"There is no archive at {archive}.", "Give a .tar.gz, .zip or .deb file, or a URL.")
    if (found := sha256_of_path(archive)) != sha256:
        raise InputError(
            f"The SHA-256 of {archive} is {found}, not {sha256}. Nothing was installed.",
            "If it is another package of the compiler, give the checksum from its publisher as --sha256.",
        )
    return archive


def _debian_payload(archive: Path, scratch: Path) -> Path | None:
    """The files of a .deb, which is an `ar` archive that holds them as data.tar.*. None for any other archive."""
    content = read_bytes(archive)
    if not content.startswith(_AR_MAGIC):
        return None
    position = len(_AR_MAGIC)
    while (size := content[position + 48 : position + 58].strip()).isdigit():
        start = position + _AR_HEADER_BYTES
        if content.startswith(b"data.tar", position):
            (scratch / "data.tar").write_bytes(content[start : start + int(size)])
            return scratch / "data.tar"
        position = start + int(size) + int(size) % 2
    raise InputError(f"{archive.name} is not a whole Debian package.", "Download it again, and compare the sizes.")


def _licence_terms(unpacked: Path) -> str:
    notices = [path for name in ("NOTICE", "copyright") for path in sorted(unpacked.rglob(name)) if path.is_file()]
    text = notices[0].read_bytes()[:_MAX_NOTICE_BYTES].decode(errors="replace").strip() if notices else ""
    return f"{text}\n\n{LICENCE_SUMMARY}".lstrip()


def _launcher_in(unpacked: Path, source: str) -> Path:
    """Google's repository has a copy for each architecture, and only the x86-64 one is of use."""
    found = [path for path in sorted(unpacked.rglob(PROGRAM)) if path.is_file() and path.parent.name != BINARIES]
    if not found:
        raise InputError(f"There is no {PROGRAM} in {source}.", "Give the compiler's package, not the runtime's.")
    return max(found, key=lambda path: any(path.with_name(BINARIES).glob("*x86-64*"))).resolve()


def _collected(launcher: Path, folder: Path) -> Path:
    """The launcher and its binaries alone. Some copies have lost their permissions."""
    folder.mkdir()
    launcher.rename(folder / PROGRAM)
    if (binaries := launcher.with_name(BINARIES)).is_dir():
        binaries.rename(folder / BINARIES)
    for path in (folder, *folder.rglob("*")):
        if not path.is_symlink():
            path.chmod(0o755)
    return folder
