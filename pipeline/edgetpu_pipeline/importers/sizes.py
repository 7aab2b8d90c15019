"""Refuses a model whose files are past the limits, from their sizes and directories alone."""

import zipfile
from contextlib import suppress
from pathlib import Path

from edgetpu_pipeline import limits

# What a SavedModel's or an unpacked .keras file's folder may hold besides these is never loaded.
_LOADED_FROM_A_FOLDER = ("saved_model.pb*", "keras_metadata.pb", "variables/*", "config.json", "model.weights.h5")


def check_model_size(path: Path) -> None:
    """What is missing or damaged passes: its reader says so."""
    if path.is_dir():
        files = [file for pattern in _LOADED_FROM_A_FOLDER for file in path.glob(pattern) if file.is_file()]
        limits.MODEL_SIZE.check(sum(file.stat().st_size for file in files), path)
    elif path.is_file():
        limits.MODEL_SIZE.check_file(path)
        limits.MODEL_SIZE.check(_unpacked_size(path), f"{path}, once unpacked,")


def _unpacked_size(path: Path) -> int:
    """Keras's and PyTorch's files are zips."""
    with suppress(zipfile.BadZipFile, OSError, ValueError, NotImplementedError), zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())
    return 0
