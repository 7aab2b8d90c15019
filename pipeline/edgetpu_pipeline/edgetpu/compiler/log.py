"""Reads the compiler's console output and its .log files, from release 1.0 to 16.0."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from edgetpu_pipeline.edgetpu.compiler.messages import FAILURES, NO_REASON, STATUSES, KnownFailure, explain_status
from edgetpu_pipeline.records.compiler_log import MAPPED, CompilerLog, LoggedModel, OperatorRow
from edgetpu_pipeline.support.files import decode_text

_VERSION = re.compile(r"Edge TPU Compiler version (\d+(?:\.\d+)*)")
_FILE = re.compile(r"(?:^|\s)(Input|Output)(?: model)?:\s+(.+)")
_TABLE_HEADING = re.compile(r"\bOperator\s+Count\s+Status")
# A web page shrinks the gap before the status to one space. Only a known status then tells a row from other text.
_KNOWN_STATUS = "|".join(map(re.escape, STATUSES))
_ROW = re.compile(rf"\b([A-Z][A-Z0-9_]+)\s+(\d{{1,9}})(?:\s{{2,}}|\t| (?={_KNOWN_STATUS}))([A-Z][a-z].*)")
_SUCCESS = re.compile(r"Models? compiled successfully")
_SEGMENT = re.compile(r"_segment_\d+_of_(\d{1,4})(?:_edgetpu)?\.tflite$")
_FIGURE = re.compile(r":\s*(\d{1,15}(?:\.\d+)?)\s*(B|KiB|MiB|GiB)?$")
_UNITS = {None: 1, "B": 1, "KiB": 1024, "MiB": 1024**2, "GiB": 1024**3}
_FIGURE_LABELS = {
    "Total number of operations": "total_ops",
    "Number of operations that will run on Edge TPU": "ops_on_tpu",
    "Number of operations that will run on CPU": "ops_on_cpu",
    "Number of Edge TPU subgraphs": "subgraphs",
    "On-chip memory used": "on_chip_used_bytes",
    "On-chip memory remaining": "on_chip_remaining_bytes",
    "On-chip memory available": "on_chip_available_bytes",
    "Off-chip memory used": "off_chip_bytes",
}
_RESULT_START = re.compile("|".join((r"\b[A-Z][A-Z0-9_]+\s+\d+\b", r"\b(In|Out)put( model)?:", *_FIGURE_LABELS)))
_ROUTINE = (
    "Input size:",
    "Output size:",
    "Operation log:",
    "Intermediate tensors:",
    "See the operation log file",
    "Model successfully compiled but not all",
    "Compilation child process completed",
    "Compilation succeeded!",
    "Initialized TensorFlow Lite runtime",
    "Restored original execution plan",
)
_SHORTEST_FRAGMENT = 25  # Of a failure's text, where a log was cut in mid-line.

# Colours and cursor movements, window titles and links, character sets; NUL and the byte-order mark.
_INVISIBLE = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\(B)|[\0\ufeff]")
# What quoting, Docker and CI systems put before a line. The reader also searches, so other prefixes do no harm.
_TIME = r"\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d[\d.,:+Z]*\]?"
_GITLAB_STREAM = r" \d\d[OE](?:\+|\b)"
_PREFIXES = re.compile(rf"^(?:>+\s*|#\d+ [\d.]+(?:\s+|$)|{_TIME}(?:{_GITLAB_STREAM})?\s*)+")
_JSON_STRING = re.compile(r'"(?:[^"\\\n]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"')
_PRINTED_BYTES = re.compile(r"""\bb(['"])((?:(?!\1)[^\\\n]|\\.)*+)\1""")
_MOST_PIECES = 4


def decode_log(content: bytes) -> str:
    """A stray byte costs one character, and not the log."""
    return decode_text(content, errors="replace")


def parse_log(text: str) -> CompilerLog:
    """Whatever the text is, this returns. Only one that shows a finished compilation counts as a success."""
    reader = _Reader()
    for line in _unwrapped(_printed_lines(text)):
        reader.read(line)
    return reader.result()


def is_recognized(log: CompilerLog) -> bool:
    """Whether anything in the text came from the compiler."""
    return bool(log.compiler_version or log.models or log.errors or log.failed_attempts)


def _is_whole_result(line: str) -> bool:
    if row := _ROW.search(line):
        return " ".join(row[3].split()) in (MAPPED, *STATUSES)
    if figure := _FIGURE.search(line):
        return bool(figure[2]) or "memory" not in line
    return bool(_FILE.search(line)) and line.endswith(".tflite")


class _Reader:
    """No one line gives the verdict: a search fails many times and then succeeds, and segments do the reverse."""

    def __init__(self) -> None:
        self.version: str | None = None
        self.models: list[dict[str, Any]] = []
        self.errors: dict[str, KnownFailure] = {}
        self.unknown: list[str] = []
        self.in_table = False
        self.finished = False  # The latest attempt has shown its result.
        self.failing = False  # The latest attempt has failed.
        self.failed_for_good = False
        self.search_attempts = 0
        self.failed_attempts = 0

    def read(self, line: str) -> None:
        if not (self._result(line) or self._progress(line) or self._failure(line)):
            self.unknown.append(line)

    def _result(self, line: str) -> bool:
        if match := _FILE.search(line):
            if match[1] == "Input" or not self.models:
                self.models.append({})
            self.models[-1][match[1].lower()] = match[2]
        elif _TABLE_HEADING.search(line):
            self.in_table = True
        elif self.in_table and (match := _ROW.search(line)):
            row = OperatorRow(name=match[1], count=int(match[2]), status=" ".join(match[3].split()))
            self._model().setdefault("operators", []).append(row)
            self.finished = True  # A .log file has no other sign of success.
        elif field := next((field for label, field in _FIGURE_LABELS.items() if label in line), None):
            if not (match := _FIGURE.search(line)):
                return False
            self._model()[field] = round(float(match[1]) * _UNITS[match[2]])
        else:
            return False
        return True

    def _progress(self, line: str) -> bool:
        if match := _VERSION.search(line):
            self.version = match[1]
        elif _SUCCESS.search(line):
            self.finished = True
        elif "Searching for valid delegate" in line:
            self.failed_for_good |= self.failing
            self.search_attempts = 0
        elif "Try to compile segment" in line:
            self.failed_attempts += self.search_attempts > 0
            self.search_attempts += 1
            self.failing = self.finished = False
        elif "Started a compilation timeout timer" in line:
            self.finished = False
        else:
            return any(text in line for text in _ROUTINE)
        self.in_table = False
        return True

    def _failure(self, line: str) -> bool:
        known = next((known for known in FAILURES if any(_shows(line, marker) for marker in known.markers)), None)
        if known:
            self.errors[line] = known
            self.failing = True
        return known is not None

    def _model(self) -> dict[str, Any]:
        if not self.models:
            self.models.append({})
        return self.models[-1]

    def result(self) -> CompilerLog:
        models = tuple(LoggedModel(**fields) for fields in self.models)
        succeeded = self.finished and not (self.failing or self.failed_for_good) and _is_complete(models)
        rows = (row for model in models for row in model.operators or ())
        explanations = [explain_status(status) for status in dict.fromkeys(r.status for r in rows) if status != MAPPED]
        line, cause = min(self.errors.items(), key=lambda error: FAILURES.index(error[1]), default=("", NO_REASON))
        return CompilerLog(
            compiler_version=self.version,
            succeeded=succeeded,
            failure=None if succeeded else cause.failure,
            models=models,
            explanations=tuple(explanations if succeeded else (cause.explained(line), *explanations)),
            failed_attempts=self.failed_attempts,
            errors=tuple(self.errors),
            unknown_lines=tuple(self.unknown),
        )


def _shows(line: str, marker: str) -> bool:
    start = line.rfind(marker[:_SHORTEST_FRAGMENT])
    return start >= 0 and (marker in line or marker.startswith(line[start:]))


def _is_complete(models: tuple[LoggedModel, ...]) -> bool:
    """Each model has its figures or its table, and a summary of segments has them all."""
    summaries = (model for model in models if model.total_ops is not None)
    segments = [int(match[1]) for model in summaries if (match := _SEGMENT.search(model.output or ""))]
    described = any(model.operators or model.subgraphs is not None for model in models)
    return described and len(segments) >= max(segments, default=0)


def _printed_lines(text: str) -> list[str]:
    """The non-blank lines that were printed, without what a terminal, a CI system or a notebook added to them."""
    text = _INVISIBLE.sub("", _unescaped(text)).replace("\N{NO-BREAK SPACE}", " ")
    return [line for raw in text.splitlines() if (line := _PREFIXES.sub("", raw.strip()))]


def _unwrapped(lines: Sequence[str]) -> Iterator[str]:
    """Join a wrapped result to the next few lines, if that makes it whole. A space may be lost at each cut."""
    position = 0
    while position < len(lines):
        line, used = lines[position], 0
        if _RESULT_START.search(line) and not _is_whole_result(line):
            following = lines[position + 1 : position + _MOST_PIECES]
            pieces = list(takewhile(lambda piece: not _RESULT_START.search(piece), following))
            line, used = next((pair for pair in _joinings(line, pieces) if _is_whole_result(pair[0])), (line, 0))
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
