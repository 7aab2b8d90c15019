"""Fetches files by checksum. Nothing reaches its place until it is whole and checked."""

import shutil
import subprocess
import sys
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote, urlsplit

from edgetpu_pipeline import limits, progress
from edgetpu_pipeline.archives import SUFFIXES, unpack
from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.files import atomic_path, sha256_of_path
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.recipe.source import Download
from edgetpu_pipeline.scratch import scratch_folder

__all__ = ["fetch", "fetch_downloads", "unpack"]

SILENCE_SECONDS = 60
PIP_SECONDS = 1800
_CHUNK_BYTES = 1 << 20
# Every machine asks for the same wheel, so that one checksum holds. It is unpacked, never installed or run.
_WHEEL_FLAGS = (
    "--no-deps",
    "--only-binary=:all:",
    "--implementation=cp",
    "--python-version=3.11",
    "--abi=cp311",
    "--platform=manylinux2014_x86_64",
    "--platform=manylinux_2_28_x86_64",
)


def fetch_downloads(recipe: Recipe) -> None:
    """Bring into the cache whatever the recipe's [downloads] name and the cache lacks."""
    for download in recipe.downloads.values():
        if download.checksums:
            _fetch_files(download)
        elif download.package:
            _fetch_package(download)
        else:
            _fetch_one(download)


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
            _verify(partial, sha256, url)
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
            progress.announce(f"Downloading {_file_name(url)}", file.tell(), promised)
        if promised and file.tell() < promised:
            raise ConnectionError(f"the connection ended after {file.tell()} of {promised} bytes")


def _verify(file: Path, expected: str, origin: str) -> None:
    if (found := sha256_of_path(file)) != expected.lower():
        raise InputError(
            f"The SHA-256 of {origin} is {found}, not {expected}. It was not kept.",
            "Check the checksum with the file's publisher: the file may have been changed or replaced.",
        )


def _file_name(url: str) -> str:
    name = PurePosixPath(unquote(urlsplit(url).path).replace("\\", "/")).name
    return "file" if name in ("", "..") else name


def _fetch_one(download: Download) -> None:
    assert download.url and download.sha256
    name = _file_name(download.url)
    # By name, not by content: .keras, .npz and some .tflite files are zips too.
    if not name.lower().endswith(SUFFIXES):
        fetch(download.url, download.sha256, download.folder / name)
    elif not download.folder.is_dir():
        archive = download.folder.with_name(f"{download.sha256}.archive") / name
        fetch(download.url, download.sha256, archive)
        unpack(archive, download.folder)
        shutil.rmtree(archive.parent, ignore_errors=True)


def _fetch_files(download: Download) -> None:
    assert download.url
    for name, checksum in download.listed_files().items():
        fetch(f"{download.url.rstrip('/')}/{quote(name)}", checksum, download.folder / name)


def _fetch_package(download: Download) -> None:
    assert download.package and download.sha256
    if download.folder.is_dir():
        return
    progress.announce(f"Downloading {download.package}")
    with scratch_folder() as scratch:
        _run_pip(download.package, scratch)
        (wheel,) = scratch.glob("*.whl")
        _verify(wheel, download.sha256, wheel.name)
        unpack(wheel, download.folder)


def _run_pip(package: str, folder: Path) -> None:
    command = [sys.executable, "-m", "pip", "download", *_WHEEL_FLAGS, "--disable-pip-version-check", "--no-input"]
    remedy = "Check that `python -m pip download` works here, and try again."
    try:
        subprocess.run(
            [*command, "--dest", folder, package], capture_output=True, text=True, check=True, timeout=PIP_SECONDS
        )
    except subprocess.TimeoutExpired as error:
        raise ToolError(f"pip did not bring {package} in {PIP_SECONDS // 60} minutes.", remedy) from error
    except subprocess.CalledProcessError as error:
        last_line = error.stderr.strip().rpartition("\n")[2]
        raise ToolError(f"pip cannot download {package}: {last_line}", remedy) from error
