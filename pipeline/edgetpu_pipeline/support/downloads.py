"""Fetches files by checksum. Nothing reaches its place until it is whole and checked."""

from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.support import limits, progress
from edgetpu_pipeline.support.files import atomic_path, sha256_of_path

SILENCE_SECONDS = 60
_CHUNK_BYTES = 1 << 20


def fetch(url: str, sha256: str, to: Path) -> None:
    """Save what is at `url` as `to`, if it has this checksum. A file that is already right is kept."""
    from http.client import HTTPException

    if urlsplit(url).scheme not in ("http", "https"):
        raise InputError(f"{url} is not a web address.", "Give one that starts with https://.")
    if to.is_file() and sha256_of_path(to) == sha256.lower():
        return
    try:
        with atomic_path(to) as partial:
            _receive(url, partial)
            verify_checksum(partial, sha256, url)
    except (OSError, HTTPException, ValueError) as error:
        raise ToolError(
            f"Cannot download {url}: {getattr(error, 'reason', None) or error}.",
            f"Check the address, the network and the free space in {to.parent}, and try again.",
        ) from error


def _receive(url: str, to: Path) -> None:
    from urllib.request import urlopen

    with urlopen(url, timeout=SILENCE_SECONDS) as response, to.open("wb") as file:
        promised = response.length
        while chunk := response.read(_CHUNK_BYTES):
            limits.DOWNLOAD_SIZE.check(max(file.tell() + len(chunk), promised or 0), url)
            file.write(chunk)
            progress.announce(f"Downloading {file_name(url)}", file.tell(), promised)
        if promised and file.tell() < promised:
            raise ConnectionError(f"the connection ended after {file.tell()} of {promised} bytes")


def verify_checksum(file: Path, expected: str, origin: str) -> None:
    if (found := sha256_of_path(file)) != expected.lower():
        raise InputError(
            f"The SHA-256 of {origin} is {found}, not {expected}. It was not kept.",
            "Check the checksum with the file's publisher: the file may have been changed or replaced.",
        )


def file_name(url: str) -> str:
    name = PurePosixPath(unquote(urlsplit(url).path).replace("\\", "/")).name
    return "file" if name in ("", "..") else name
