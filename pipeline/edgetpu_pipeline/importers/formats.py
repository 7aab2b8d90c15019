"""Tells what a file is by its content, in an instant and without TensorFlow."""

import re
import zipfile
from pathlib import Path

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.caffe2.files import find_nets
from edgetpu_pipeline.importers.pytorch.formats import identify_pytorch
from edgetpu_pipeline.importers.sizes import check_model_size
from edgetpu_pipeline.importers.source import Format

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"

_HEAD_BYTES = 4096
_MODEL_SUFFIXES = (".tflite", ".keras", ".h5", ".hdf5", ".pb", ".onnx", ".pt2", ".pt")
# A GraphDef opens with a node, whose first fields are its name and its operation.
_BINARY_GRAPH = re.compile(rb"\n[\x80-\xff]{0,4}[\x01-\x7f]\n[\x80-\xff]?[\x01-\x7f][ -~]+\x12[\x01-\x7f]\w")
_TEXT_GRAPH = re.compile(rb"\s*(#[^\n]*\n\s*)*node:?\s*\{")
# An ONNX model opens with the version of its format, then its producer, its domain, its own version or its graph.
_ONNX = re.compile(rb"\x08[\x02-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")

_GIVE_A_MODEL = "Give a .keras, .h5, .pb, .tflite, .onnx, .pt2 or TorchScript file, or a SavedModel's or Caffe2 folder."
_UNPACK = "Unpack it, and give the model inside."
_COPY_AGAIN = "Copy or export it again, and compare the sizes."
_PICKLE = ("a pickle that holds no PyTorch model", "Export the model to ONNX, or to its framework's own format.")
_CHECKPOINT = (
    "a TensorFlow checkpoint, which holds weights but no model that can be served",
    "Build the model in your own code, restore the checkpoint, and export a SavedModel.",
)
_IMAGE = ("an image", "Images go after --data, and the model after --model.")
_ARRAYS = ("NumPy data", "Arrays go after --data, and the model after --model.")

_BY_CONTENT = {
    rb"version https://git-lfs": ("a Git LFS pointer", "Run `git lfs pull` to get the model itself."),
    rb"(?i)\s*<(!doctype|html)": ("a web page", "Download the raw file, not the page that shows it."),
    rb"\x89PNG|\xff\xd8\xff|GIF8|BM.{4}\0{4}|II\*\0|MM\0\*|RIFF.{4}WEBP": _IMAGE,
    rb"\x93NUMPY": _ARRAYS,
    rb"\x1f\x8b|BZh|\xfd7zXZ|7z\xbc\xaf|Rar!|.{257}ustar": ("a compressed file or an archive", _UNPACK),
    rb"\x80[\x02-\x05]": _PICKLE,
    rb"model_checkpoint_path": _CHECKPOINT,
    rb"\x08\x01\x12": ("the saved_model.pb of a SavedModel, under another name", "Give the SavedModel's own folder."),
}
_BY_NAME = {
    r".*\.(ckpt(-\d+)?|index|meta|data-\d+-of-\d+)": _CHECKPOINT,
    r".*\.toml": ("a recipe", "Give it as --recipe."),
    r".*\.json": ("JSON, which holds no weights", "Load it and its weights in Keras, and save a .keras file."),
}


def identify(path: Path) -> Format:
    """The model's format. Anything that is not a model is an error that says what it is instead."""
    check_model_size(path)
    if format := identify_pytorch(path):
        return format
    if nets := find_nets(path):
        _check_nets(nets)
        return "caffe2"
    if path.is_dir():
        return _identify_folder(path)
    if path.with_name(f"{path.name}.index").is_file():
        raise _wrong_kind(path, *_CHECKPOINT)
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
    raise _explain(path, head)


def is_text_graph(content: bytes) -> bool:
    return bool(_TEXT_GRAPH.match(content))


def damaged(path: Path, kind: str) -> InputError:
    return InputError(f"{path} is truncated or damaged: it starts as {kind}, but cannot be read.", _COPY_AGAIN)


def _read_head(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"There is no model at {path}.", f"Check the path. {_GIVE_A_MODEL}")
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check its permissions.") from error
    if not head:
        raise InputError(f"{path} is empty.", _COPY_AGAIN)
    return head


def _check_nets(nets: tuple[Path, Path]) -> None:
    for net in nets:
        check_model_size(net)
        if (head := _read_head(net)).startswith((b"version https://git-lfs", b"<")):
            raise _explain(net, head)


def _identify_folder(folder: Path) -> Format:
    if any((folder / name).is_file() for name in SAVED_MODEL_FILES):
        return "saved_model"
    if (folder / "config.json").is_file() and (folder / "model.weights.h5").is_file():
        return "keras"
    if (folder / "recipe.toml").is_file():
        raise _wrong_kind(folder, "a recipe's folder", "Give it as --recipe.")
    inside = [file.parent for file in folder.glob("*/saved_model.pb")]
    inside += [file for file in folder.glob("*") if file.suffix.lower() in _MODEL_SUFFIXES]
    if inside:
        raise _wrong_kind(folder, "a folder that holds models, not a SavedModel", f"Give one, such as {min(inside)}.")
    if any(folder.glob("*.index")):
        raise _wrong_kind(folder, *_CHECKPOINT)
    raise _wrong_kind(folder, "a folder with no saved_model.pb", _GIVE_A_MODEL)


def _identify_zip(path: Path) -> Format:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, OSError, ValueError) as error:
        raise damaged(path, "a .keras or PyTorch file, or another zip") from error
    if "config.json" in names and any(name.startswith("model.weights.") for name in names):
        return "keras"
    if any(name.endswith("data.pkl") for name in names):
        raise _wrong_kind(path, *_PICKLE)
    if all(name.endswith(".npy") for name in names):
        raise _wrong_kind(path, *_ARRAYS)
    raise _wrong_kind(path, "a zip archive", _UNPACK)


def _explain(path: Path, head: bytes) -> InputError:
    kinds = [kind for pattern, kind in _BY_CONTENT.items() if re.match(pattern, head, re.DOTALL)]
    kinds += [kind for pattern, kind in _BY_NAME.items() if re.fullmatch(pattern, path.name.lower())]
    if kinds:
        return _wrong_kind(path, *kinds[0])
    if path.suffix.lower() in _MODEL_SUFFIXES:
        return InputError(f"{path} is not a model: it does not start as a {path.suffix} file does.", _COPY_AGAIN)
    return _wrong_kind(path, "not a model in any known format", _GIVE_A_MODEL)


def _wrong_kind(path: Path, kind: str, remedy: str) -> InputError:
    return InputError(f"{path} is {kind}.", remedy)
