"""Errors for a file that is no usable model, which say what it is instead."""

import re
from pathlib import Path

from edgetpu_pipeline.errors import InputError

MODEL_SUFFIXES = (".tflite", ".keras", ".h5", ".hdf5", ".pb", ".onnx", ".pt2", ".pt")

GIVE_A_MODEL = "Give a .keras, .h5, .pb, .tflite, .onnx, .pt2 or TorchScript file, or a SavedModel's or Caffe2 folder."
UNPACK = "Unpack it, and give the model inside."
COPY_AGAIN = "Copy or export it again, and compare the sizes."
PICKLE = ("a pickle that holds no PyTorch model", "Export the model to ONNX, or to its framework's own format.")
CHECKPOINT = (
    "a TensorFlow checkpoint, which holds weights but no model that can be served",
    "Build the model in your own code, restore the checkpoint, and export a SavedModel.",
)
_IMAGE = ("an image", "Images go after --data, and the model after --model.")
ARRAYS = ("NumPy data", "Arrays go after --data, and the model after --model.")

_BY_CONTENT = {
    rb"version https://git-lfs": ("a Git LFS pointer", "Run `git lfs pull` to get the model itself."),
    rb"(?i)\s*<(!doctype|html)": ("a web page", "Download the raw file, not the page that shows it."),
    rb"\x89PNG|\xff\xd8\xff|GIF8|BM.{4}\0{4}|II\*\0|MM\0\*|RIFF.{4}WEBP": _IMAGE,
    rb"\x93NUMPY": ARRAYS,
    rb"\x1f\x8b|BZh|\xfd7zXZ|7z\xbc\xaf|Rar!|.{257}ustar": ("a compressed file or an archive", UNPACK),
    rb"\x80[\x02-\x05]": PICKLE,
    rb"model_checkpoint_path": CHECKPOINT,
    rb"\x08\x01\x12": ("the saved_model.pb of a SavedModel, under another name", "Give the SavedModel's own folder."),
}
_BY_NAME = {
    r".*\.(ckpt(-\d+)?|index|meta|data-\d+-of-\d+)": CHECKPOINT,
    r".*\.toml": ("a recipe", "Give it as --recipe."),
    r".*\.json": ("JSON, which holds no weights", "Load it and its weights in Keras, and save a .keras file."),
}


def damaged(path: Path, kind: str) -> InputError:
    return InputError(f"{path} is truncated or damaged: it starts as {kind}, but cannot be read.", COPY_AGAIN)


def explain(path: Path, head: bytes) -> InputError:
    kinds = [kind for pattern, kind in _BY_CONTENT.items() if re.match(pattern, head, re.DOTALL)]
    kinds += [kind for pattern, kind in _BY_NAME.items() if re.fullmatch(pattern, path.name.lower())]
    if kinds:
        return wrong_kind(path, *kinds[0])
    if path.suffix.lower() in MODEL_SUFFIXES:
        return InputError(f"{path} is not a model: it does not start as a {path.suffix} file does.", COPY_AGAIN)
    return wrong_kind(path, "not a model in any known format", GIVE_A_MODEL)


def wrong_kind(path: Path, kind: str, remedy: str) -> InputError:
    return InputError(f"{path} is {kind}.", remedy)
