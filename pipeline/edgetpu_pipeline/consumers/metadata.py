"""The zip that trails a .tflite file, which holds its labels or Ultralytics' description of it."""

import ast
import io
import json
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

MAX_DESCRIPTION_BYTES = 1 << 20


def with_archive(model: bytes, archive: bytes) -> bytes:
    """A model file with `archive` appended, and not a byte of the model changed."""
    whole = io.BytesIO(model)
    if not archive or zipfile.is_zipfile(whole):
        return model
    with zipfile.ZipFile(io.BytesIO(archive)) as source:
        return _zipped({name: source.read(name) for name in source.namelist()}, whole)


def describing(description: Mapping[str, Any]) -> bytes:
    """An archive in Ultralytics' form. Its older releases read the first member as a Python literal.

    JSON with no true, false or null is that too, so flags are written as numbers.
    """
    return _zipped({"metadata.json": json.dumps(description, ensure_ascii=False).encode()}, io.BytesIO())


def description_in(archive: bytes) -> dict[str, Any]:
    """What Ultralytics wrote into an export of its own. Any other archive describes nothing."""
    if not archive:
        return {}
    with zipfile.ZipFile(io.BytesIO(archive)) as source:
        texts = [source.read(member) for member in source.infolist() if member.file_size <= MAX_DESCRIPTION_BYTES]
    for text in texts:
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                if isinstance(found := parse(text.decode()), dict) and isinstance(found.get("names"), dict):
                    return found
    return {}


def _zipped(members: Mapping[str, bytes], stream: io.BytesIO) -> bytes:
    with zipfile.ZipFile(stream, "a") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)  # Undated, so that a rebuild gives the same bytes.
    return stream.getvalue()
