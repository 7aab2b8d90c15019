"""Reads an .onnx file, and the files of weights that it may keep beside it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.source import require
from edgetpu_pipeline.support import limits
from edgetpu_pipeline.support.files import read_bytes

if TYPE_CHECKING:
    import onnx
    from google.protobuf.message import Message

_LOCATION_ENTRY = b"\x0a\x08location\x12"  # How protobuf stores the key that names a file of weights.
_KEEP_TOGETHER = "Keep the model and its data files together, under the names that the exporter gave them."


def load_onnx(path: Path) -> "onnx.ModelProto":
    """The model, with all its weights in it."""
    limits.MODEL_SIZE.check_file(path)
    model = _parsed(path, read_bytes(path))
    limits.OPERATORS.check(len(model.graph.node), path)
    spans = [(tensor, *_span(path, tensor)) for tensor in _external_tensors(model)]
    limits.MODEL_SIZE.check(path.stat().st_size + sum(length for *_, length in spans), path)
    for tensor, file, offset, length in spans:
        tensor.raw_data = _read(file, offset, length)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return model


def onnx_files(path: Path) -> tuple[Path, ...]:
    """The file and its external data. A model that has none is not parsed."""
    limits.MODEL_SIZE.check_file(path)
    content = read_bytes(path)
    tensors = _external_tensors(_parsed(path, content)) if _LOCATION_ENTRY in content else ()
    return (path, *dict.fromkeys(_data_file(path, tensor) for tensor in tensors))


def _parsed(path: Path, content: bytes) -> "onnx.ModelProto":
    require("An ONNX model", "onnx", extra="onnx")
    import onnx
    from google.protobuf.message import DecodeError

    remedy = "Copy or export it again: a download may have been cut short."
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        raise InputError(f"{path} is damaged, or is not an ONNX model.", remedy) from error
    if not model.graph.output or not (model.opset_import or 0 < model.ir_version < 3):
        raise InputError(f"{path} is not a whole ONNX model: it names no outputs, or no opset.", remedy)
    if not _has_sound_text(model):
        raise InputError(f"{path} is damaged: a name in it is not text.", remedy)
    return model


def _has_sound_text(message: "Message") -> bool:
    """protobuf hands out bytes for a string that is not UTF-8."""
    pending = [message]
    while pending:
        for field, value in pending.pop().ListFields():
            values = [value] if isinstance(value, str | bytes) or hasattr(value, "ListFields") else value
            if field.type == field.TYPE_MESSAGE:
                pending += values
            elif field.type == field.TYPE_STRING and field.name != "doc_string" and bytes in map(type, values):
                return False
    return True


def _external_tensors(model: "onnx.ModelProto") -> list["onnx.TensorProto"]:
    nodes = (*model.graph.node, *(node for function in model.functions for node in function.node))
    tensors = (*model.graph.initializer, *_tensors_in(nodes))
    return [tensor for tensor in tensors if tensor.data_location == tensor.EXTERNAL]


def _tensors_in(nodes: Iterable["onnx.NodeProto"]) -> Iterator["onnx.TensorProto"]:
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        yield from (attribute.t, *attribute.tensors, *attribute.g.initializer)
        yield from _tensors_in(attribute.g.node)


def _data_file(path: Path, tensor: "onnx.TensorProto") -> Path:
    location = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
    if not location or "\0" in location:
        raise InputError(f"{path} does not say which file holds the weights {tensor.name!r}.", "Export it again.")
    file = path.parent / location
    # Caches and data stores link the model and its data to one other folder, so links may lead there too.
    folders = (path.parent.resolve(), path.resolve().parent)
    if ".." in Path(location).parts or not any(file.resolve().is_relative_to(folder) for folder in folders):
        raise InputError(
            f"{path} takes weights from {location!r}, which is outside its folder, and is not read.",
            "Save the model again with its data beside it, or copy that file in place of a link to it.",
        )
    if not file.is_file():
        raise InputError(f"{path} keeps its weights in {file}, which is missing.", _KEEP_TOGETHER)
    return file


def _span(path: Path, tensor: "onnx.TensorProto") -> tuple[Path, int, int]:
    """The file that holds a tensor's bytes, their offset and their length."""
    file, entries = _data_file(path, tensor), {entry.key: entry.value for entry in tensor.external_data}
    size = file.stat().st_size
    with suppress(ValueError):
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if 0 <= offset <= offset + length <= size:
            return file, offset, length
    raise InputError(f"{file} is too short to hold the weights {tensor.name!r} of {path}.", _KEEP_TOGETHER)


def _read(file: Path, offset: int, length: int) -> bytes:
    try:
        with file.open("rb") as stream:
            stream.seek(offset)
            return stream.read(length)
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.", "Check its permissions.") from error
