"""Identifies a model's format by its content and checks its size, without loading any framework."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.caffe2.files import find_nets
from edgetpu_pipeline.importers.pytorch.formats import identify_pytorch
from edgetpu_pipeline.importers.source import Format
from edgetpu_pipeline.importers.wrong_format import (
    ARRAYS,
    CHECKPOINT,
    COPY_AGAIN,
    GIVE_A_MODEL,
    MODEL_SUFFIXES,
    PICKLE,
    UNPACK,
    damaged,
    explain,
    wrong_kind,
)
from edgetpu_pipeline.support import limits

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"

_HEAD_BYTES = 4096
# A GraphDef opens with a node, whose first fields are its name and its operation.
_BINARY_GRAPH = re.compile(rb"\n[\x80-\xff]{0,4}[\x01-\x7f]\n[\x80-\xff]?[\x01-\x7f][ -~]+\x12[\x01-\x7f]\w")
_TEXT_GRAPH = re.compile(rb"\s*(#[^\n]*\n\s*)*node:?\s*\{")
# An ONNX model opens with the version of its format, then its producer, its domain, its own version or its graph.
_ONNX = re.compile(rb"\x08[\x02-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")

_TEXT_SUFFIXES = (".pbtxt", ".prototxt")
_SAVED_MODEL_FILE = "saved_model.pb*"
# The folder of a SavedModel, or of an unpacked .keras file, may also hold samples and builds.
_LOADED_FROM_A_FOLDER = (_SAVED_MODEL_FILE, "variables/*", "assets/*", "config.json", "model.weights.h5")


def identify(path: Path) -> Format:
    """The model's format. Anything that is not a model is an error that says what it is instead."""
    _check_size(path)
    if format := identify_pytorch(path):
        return format
    if nets := find_nets(path):
        _check_nets(nets)
        return "caffe2"
    if path.is_dir():
        return _identify_folder(path)
    if path.with_name(f"{path.name}.index").is_file():
        raise wrong_kind(path, *CHECKPOINT)
    head = _read_head(path)
    if path.name in SAVED_MODEL_FILES and not _BINARY_GRAPH.match(head):
        return "saved_model"
    if head[4:8] == b"TFL3":
        return "tflite"
    if head.startswith(HDF5_SIGNATURE):
        return "h5"
    if head.startswith(b"PK\x03\x04"):
        return _identify_zip(path)
    if _BINARY_GRAPH.match(head) or is_text_graph(head):
        return "graph_def"
    if _ONNX.match(head):
        return "onnx"
    raise explain(path, head)


def is_text_graph(content: bytes) -> bool:
    return bool(_TEXT_GRAPH.match(content))


def _read_head(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"There is no model at {path}.", f"Check the path. {GIVE_A_MODEL}")
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check its permissions.") from error
    if not head:
        raise InputError(f"{path} is empty.", COPY_AGAIN)
    return head


def _check_nets(nets: tuple[Path, Path]) -> None:
    for net in nets:
        _check_size(net)
        if (head := _read_head(net)).startswith((b"version https://git-lfs", b"<")):
            raise explain(net, head)


def _identify_folder(folder: Path) -> Format:
    if any((folder / name).is_file() for name in SAVED_MODEL_FILES):
        return "saved_model"
    if (folder / "config.json").is_file() and (folder / "model.weights.h5").is_file():
        return "keras"
    if (folder / "recipe.toml").is_file():
        raise wrong_kind(folder, "a recipe's folder", "Give it as --recipe.")
    inside = [file.parent for file in folder.glob("*/saved_model.pb")]
    inside += [file for file in folder.glob("*") if file.suffix.lower() in MODEL_SUFFIXES]
    if inside:
        raise wrong_kind(folder, "a folder that holds models, not a SavedModel", f"Give one, such as {min(inside)}.")
    if any(folder.glob("*.index")):
        raise wrong_kind(folder, *CHECKPOINT)
    raise wrong_kind(folder, "a folder with no saved_model.pb", GIVE_A_MODEL)


def _identify_zip(path: Path) -> Format:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, OSError, ValueError) as error:
        raise damaged(path, "a .keras or PyTorch file, or another zip") from error
    if "config.json" in names and any(name.startswith("model.weights.") for name in names):
        return "keras"
    if any(name.endswith("data.pkl") for name in names):
        raise wrong_kind(path, *PICKLE)
    if all(name.endswith(".npy") for name in names):
        raise wrong_kind(path, *ARRAYS)
    raise wrong_kind(path, "a zip archive", UNPACK)


def _check_size(path: Path) -> None:
    """Refuse a model that is past the size limits. A missing or damaged file is left for its reader to report."""
    if path.match(_SAVED_MODEL_FILE) and path.is_file():  # It stands for its folder.
        path = path.parent
    if path.is_dir():
        files = [file for pattern in _LOADED_FROM_A_FOLDER for file in path.glob(pattern) if file.is_file()]
        limits.MODEL_SIZE.check(sum(file.stat().st_size for file in files), path)
        limits.MODEL_TEXT_SIZE.check_file(path / "saved_model.pbtxt")
    elif path.is_file():
        (limits.MODEL_TEXT_SIZE if path.suffix.lower() in _TEXT_SUFFIXES else limits.MODEL_SIZE).check_file(path)
        limits.MODEL_SIZE.check(_unpacked_size(path), f"{path}, once unpacked,")


def _unpacked_size(path: Path) -> int:
    """Keras's and PyTorch's files are zips."""
    with suppress(zipfile.BadZipFile, OSError, ValueError, NotImplementedError), zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())
    return 0
