"""The zip that trails a .tflite file, which holds its labels or Ultralytics' description of it."""

import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any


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


def _zipped(members: Mapping[str, bytes], stream: io.BytesIO) -> bytes:
    with zipfile.ZipFile(stream, "a") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)  # Undated, so that a rebuild gives the same bytes.
    return stream.getvalue()
