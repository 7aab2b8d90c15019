"""Reads a protocol buffer, binary or text, within the limits."""

import re
from pathlib import Path
from typing import Any

from google.protobuf import message, text_format

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.wrong_format import damaged
from edgetpu_pipeline.support import limits
from edgetpu_pipeline.support.files import decode_text, read_bytes

_HEAD_BYTES = 4096
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
_CONTROL_BYTE = re.compile(rb"[\0-\x08\x0e-\x1f]")  # The tags and lengths of the binary form are full of them.
_STRING_OR_COMMENT = re.compile(r"""#.*|"(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?""")
_ESCAPE_START = re.compile(r"(?<!\\)\\")
_PIECE_CHARACTERS = 4096


def parse(path: Path, into: Any, kind: str, *, skip_unknown: bool = False) -> Any:
    """Fill the message `into`. With `skip_unknown`, text may have fields that it lacks, as binary always may."""
    limits.MODEL_SIZE.check_file(path)
    content = read_bytes(path)
    if content.startswith(_UTF16_MARKS) or not _CONTROL_BYTE.search(content, 0, _HEAD_BYTES):
        return _parse_text(path, content, into, kind, skip_unknown)
    try:
        into.ParseFromString(content)
    except message.DecodeError as error:
        raise damaged(path, kind) from error
    return into


def _parse_text(path: Path, content: bytes, into: Any, kind: str, skip_unknown: bool) -> Any:
    limits.MODEL_TEXT_SIZE.check_file(path)
    try:
        text = _STRING_OR_COMMENT.sub(_in_pieces, decode_text(content))
        return text_format.Parse(text, into, allow_unknown_field=skip_unknown)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from error
    except RecursionError as error:
        raise limits.NESTING.refusal(path) from error
    except (text_format.ParseError, ValueError) as error:
        raise InputError(
            f"{path} is truncated or damaged: it starts as {kind} in text form, but fails at {str(error)[:200]}",
            "Correct that line, or export it again.",
        ) from error


def _in_pieces(token: re.Match[str]) -> str:
    """A long string as adjacent short ones, which mean the same. Weights are such strings, and the parser takes a
    hundred times a string's length in memory."""
    string, pieces, start = token[0], [], 0
    while string[0] != "#" and (escape := _ESCAPE_START.search(string, start + _PIECE_CHARACTERS)):
        pieces.append(string[start : escape.start()])
        start = escape.start()
    return f"{string[0]} {string[0]}".join([*pieces, string[start:]])
