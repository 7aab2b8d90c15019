"""Recovers the lines that a program printed from what a terminal, a CI system or a notebook made of them."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

# Colours and cursor movements, window titles and links, character sets; NUL and the byte-order mark.
_INVISIBLE = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\(B)|[\0\ufeff]")
# What quoting, Docker and CI systems put before a line. The reader also searches, so other prefixes do no harm.
_TIME = r"\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d[\d.,:+Z]*\]?"
_GITLAB_STREAM = r" \d\d[OE](?:\+|\b)"
_PREFIXES = re.compile(rf"^(?:>+\s*|#\d+ [\d.]+(?:\s+|$)|{_TIME}(?:{_GITLAB_STREAM})?\s*)+")
_JSON_STRING = re.compile(r'"(?:[^"\\\n]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"')
_PRINTED_BYTES = re.compile(r"""\bb(['"])((?:(?!\1)[^\\\n]|\\.)*+)\1""")
_MOST_PIECES = 4


def printed_lines(text: str) -> list[str]:
    """Without the blank ones, and without whatever was put around them."""
    text = _INVISIBLE.sub("", _unescaped(text)).replace("\N{NO-BREAK SPACE}", " ")
    return [line for raw in text.splitlines() if (line := _PREFIXES.sub("", raw.strip()))]


def unwrapped(lines: Sequence[str], begins: Callable[[str], bool], is_whole: Callable[[str], bool]) -> Iterator[str]:
    """Join a line that `begins` something to the next few, if that makes it whole. A space may be lost at each cut."""
    position = 0
    while position < len(lines):
        line, used = lines[position], 0
        if begins(line) and not is_whole(line):
            pieces = takewhile(lambda piece: not begins(piece), lines[position + 1 : position + _MOST_PIECES])
            line, used = next((pair for pair in _joinings(line, list(pieces)) if is_whole(pair[0])), (line, 0))
        yield line
        position += 1 + used


def _joinings(start: str, pieces: Sequence[str]) -> Iterator[tuple[str, int]]:
    joined = [start]
    for used, piece in enumerate(pieces, 1):
        joined = [line + glue + piece for line in joined for glue in ("", " ")]
        yield from ((line, used) for line in joined)


def _unescaped(text: str) -> str:
    """Notebooks and Docker's log files hold the lines as JSON strings, and Python prints captured output as bytes."""
    if text.lstrip().startswith("{") and "\\n" in text:
        strings = (json.loads(string, strict=False) for string in _JSON_STRING.findall(text))
        return "\n".join(strings).encode(errors="replace").decode()
    return _PRINTED_BYTES.sub(lambda match: _as_printed(match[2]) if "\\n" in match[2] else match[0], text)


def _as_printed(escaped: str) -> str:
    return "\n" + escaped.replace("\\r", "").replace("\\n", "\n").replace("\\'", "'") + "\n"
