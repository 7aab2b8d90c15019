"""The zip of labels and the like that may trail a .tflite file."""

import ast
import io
import json
import struct
import zipfile
import zlib
from contextlib import suppress
from typing import Any

from edgetpu_pipeline.support import limits

MAX_DESCRIPTION_BYTES = 1 << 20
# zipfile can stop these at a given size, but not bzip2 or LZMA, which TFLite's own tools do not read either.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, RuntimeError, ValueError, OverflowError)


def attached_archive(content: bytes, label: str) -> bytes:
    """As a zip that stands alone, since its offsets may count from the start of the model. Runtimes ignore it, so a
    damaged one counts as none."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as source:
            limits.ATTACHMENTS_SIZE.check(sum(member.file_size for member in source.infolist()), label)
            return _copied(source, b"")
    except _DAMAGE:
        return b""


def with_attached(content: bytes, archive: bytes) -> bytes:
    if not archive:
        return content
    with zipfile.ZipFile(io.BytesIO(archive)) as source:
        return _copied(source, content)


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


def _copied(source: zipfile.ZipFile, after: bytes) -> bytes:
    whole = io.BytesIO(after)
    with zipfile.ZipFile(whole, "a") as copy:
        for member in source.infolist():
            if member.compress_type in _METHODS:
                with source.open(member) as file:  # Read without a size, it would unpack far more than it claims.
                    copy.writestr(zipfile.ZipInfo(member.filename, member.date_time), file.read(member.file_size))
    return whole.getvalue()
