"""Brings the files and packages of a recipe's [downloads] into the cache."""

import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

from edgetpu_pipeline.errors import ToolError
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.recipe.source import Download
from edgetpu_pipeline.support import progress
from edgetpu_pipeline.support.archives import SUFFIXES, unpack
from edgetpu_pipeline.support.downloads import fetch, file_name, verify_checksum
from edgetpu_pipeline.support.scratch import scratch_folder

PIP_SECONDS = 1800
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


def _fetch_one(download: Download) -> None:
    assert download.url and download.sha256
    name = file_name(download.url)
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
        verify_checksum(wheel, download.sha256, wheel.name)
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
