"""Tells what kind of PyTorch model a file holds, without torch and without unpickling anything."""

import re
import shlex
import zipfile
import zlib
from pathlib import Path

from edgetpu_pipeline.data.text import read_json
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.source import PyTorchFormat
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.recipe.base import split_function
from edgetpu_pipeline.support import limits

SAFETENSORS = re.compile(rb'.{4}\0{4}\{"', re.DOTALL)
# A pickle names its classes near its start. The rest may be gigabytes of numbers.
_SEARCHED_BYTES = 1 << 22
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_ULTRALYTICS_CLASS = re.compile(rb"ultralytics\.(nn|yolo)\.")
_YOLOV5_CLASS = b"cmodels.yolo\n"
_KEY_OF_EVERY_MODULE = b"_forward_hooks"
_FOLDER_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
_FOLDER_SETTINGS = ("config.json", "*processor_config.json", "*.index.json")


def identify_pytorch(path: Path) -> PyTorchFormat | None:
    """None for what PyTorch did not write. Weights with no model are an error that says what to do."""
    if function := split_function(path):
        _check_function_file(function[0])
        return "torch_function"
    if not path.is_file():
        return _identify_folder(path)
    if path.suffix == ".py":
        raise InputError(
            f"{path} is Python code, and names no model.",
            f"Add the function or class that makes the model: --model {shlex.quote(f'{path}:NAME')}",
        )
    try:
        return _identify_file(path)
    except (OSError, ValueError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error):
        return None  # Unreadable or damaged, which is said in one way for every format.


def pytorch_files(recipe: Recipe) -> tuple[Path, ...]:
    """The files that the model is read from. What a function imports or opens is not among them."""
    module, _ = split_function(recipe.model) or (None, None)
    files = [recipe.model] if module is None else [Path(module)] if module.endswith(".py") else []
    if recipe.model.is_dir():
        files = _matching(recipe.model, (*_FOLDER_SETTINGS, *_FOLDER_WEIGHTS))
    if weights := recipe.source.weights:
        if not weights.is_file():
            raise InputError(f"There is no file of weights at {weights}.", "Check the path after --weights.")
        files.append(weights)
    return tuple(files)


def check_code_is_allowed(recipe: Recipe, format: PyTorchFormat) -> None:
    if recipe.source.trust_code:
        return
    if format == "ultralytics":
        raise InputError(
            f"{recipe.model} is an Ultralytics checkpoint. That is a pickle, so loading it can run any code.",
            f"If you trust it and have the ultralytics package, add --trust-code. {ultralytics_export(recipe.model)}",
        )
    if format == "torch_pickle":
        raise InputError(
            f"{recipe.model} is a whole PyTorch module in a pickle, so loading it can run any code.",
            "If you trust the file, add --trust-code. Or save the model with torch.export.save or torch.jit.save.",
        )


def ultralytics_export(checkpoint: Path) -> str:
    command = shlex.join(["yolo", "export", f"model={checkpoint}", "format=onnx"])
    return f"Or export it where it was trained, and give the .onnx as --model: {command}"


def _check_function_file(module: str) -> None:
    if module.endswith(".py") and not Path(module).is_file():
        raise InputError(f"There is no Python file at {module}.", "Check the path before the colon.")


def _identify_folder(folder: Path) -> PyTorchFormat | None:
    if not ((folder / "config.json").is_file() and (weights := _matching(folder, _FOLDER_WEIGHTS))):
        return None
    limits.MODEL_SIZE.check(sum(file.stat().st_size for file in weights if file.suffix == weights[0].suffix), folder)
    config = read_json(folder / "config.json")
    keys = config if isinstance(config, dict) else ()
    return "transformers" if "model_type" in keys else "timm" if "architecture" in keys else None


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [file for pattern in patterns for file in sorted(folder.glob(pattern)) if file.is_file()]


def _identify_file(path: Path) -> PyTorchFormat | None:
    with path.open("rb") as file:
        head = file.read(16)
        if SAFETENSORS.match(head):  # First, since its header's length may look like the start of a pickle.
            raise _weights_alone(path, "a safetensors file")
        if _PICKLE.match(head):
            return _identify_pickle(path, head + file.read(_SEARCHED_BYTES))
    if head.startswith(b"PK\x03\x04"):
        return _identify_archive(path)
    return "torchscript" if head[4:8] == b"PTMF" else None  # The lite interpreter's flatbuffer.


def _identify_archive(path: Path) -> PyTorchFormat | None:
    with zipfile.ZipFile(path) as archive:
        # PyTorch puts everything in one folder, named after the file as it was first saved.
        members = {name.split("/", 1)[-1]: name for name in archive.namelist()}
        if "archive_format" in members or "serialized_exported_program.json" in members:
            return "pt2"
        if "data.pkl" not in members:
            return None
        if "constants.pkl" in members:
            return "torchscript"
        with archive.open(members["data.pkl"]) as pickled:
            return _identify_pickle(path, pickled.read(_SEARCHED_BYTES))


def _identify_pickle(path: Path, content: bytes) -> PyTorchFormat | None:
    if _ULTRALYTICS_CLASS.search(content):
        return "ultralytics"
    if _YOLOV5_CLASS in content:
        command = shlex.join(["python", "export.py", "--weights", str(path), "--include", "onnx"])
        raise InputError(
            f"{path} is a checkpoint of YOLOv5 or one of its forks, which only their own code can load.",
            f"Export it in the repository that trained it, and give the .onnx as --model: {command}",
        )
    if _KEY_OF_EVERY_MODULE in content:
        return "torch_pickle"
    if b"torch" in content:
        raise _weights_alone(path, "a PyTorch state dict or checkpoint")
    return None


def _weights_alone(path: Path, kind: str) -> InputError:
    remedy = f"Name the function or class that makes the model: --model net.py:Net --weights {shlex.quote(str(path))}"
    if path in _matching(path.parent, _FOLDER_WEIGHTS) and (path.parent / "config.json").is_file():
        remedy = f"Give its folder: --model {shlex.quote(str(path.parent))}"
    return InputError(f"{path} is {kind}: weights alone, without the model that they belong to.", remedy)
