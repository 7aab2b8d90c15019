"""Refuses a model whose files are past the limits, from what they say of themselves."""

import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgetpu_pipeline.support import limits

_TEXT_SUFFIXES = (".pbtxt", ".prototxt")
_SAVED_MODEL_FILE = "saved_model.pb*"
# The folder of a SavedModel, or of an unpacked .keras file, may also hold samples and builds.
_LOADED_FROM_A_FOLDER = (_SAVED_MODEL_FILE, "variables/*", "assets/*", "config.json", "model.weights.h5")


def check_model_size(path: Path) -> None:
    """What is missing or damaged passes: its reader says so."""
    if path.match(_SAVED_MODEL_FILE) and path.is_file():  # It stands for its folder.
        path = path.parent
    if path.is_dir():
        files = [file for pattern in _LOADED_FROM_A_FOLDER for file in path.glob(pattern) if file.is_file()]
        limits.MODEL_SIZE.check(sum(file.stat().st_size for file in files), path)
        limits.MODEL_TEXT_SIZE.check_file(path / "saved_model.pbtxt")
    elif path.is_file():
        (limits.MODEL_TEXT_SIZE if path.suffix.lower() in _TEXT_SUFFIXES else limits.MODEL_SIZE).check_file(path)
        limits.MODEL_SIZE.check(_unpacked_size(path), f"{path}, once unpacked,")


def check_constants(graph_def: Any, path: Path) -> None:
    """In a TensorFlow graph one value can fill a constant of any shape, which the converter would write out."""
    in_functions = (node for function in graph_def.library.function for node in function.node_def)
    for node in (*graph_def.node, *in_functions):
        if node.op == "Const" and "value" in node.attr:
            shape = node.attr["value"].tensor.tensor_shape
            limits.check_shape([axis.size for axis in shape.dim], f"The constant {node.name!r} in {path}")


def _unpacked_size(path: Path) -> int:
    """Keras's and PyTorch's files are zips."""
    with suppress(zipfile.BadZipFile, OSError, ValueError, NotImplementedError), zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())
    return 0
