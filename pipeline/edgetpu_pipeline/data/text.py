"""Reads the text, JSON and YAML files that describe a data set."""

import json
from pathlib import Path
from typing import Any

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.support import limits
from edgetpu_pipeline.support.files import decode_text, read_bytes


class UnreadableTextError(InputError):
    """A file is not text, or not of the kind that its name says."""


def read_text(path: Path) -> str:
    try:
        text = decode_text(read_document(path))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UnreadableTextError(f"{path} is not UTF-8 text, at line {line}.", "Save it as UTF-8.") from error
    if "\0" in text:
        raise UnreadableTextError(f"{path} is not UTF-8 text.", "Save it as UTF-8.")
    return text


def glance_at(path: Path) -> str:
    """Read a file leniently, only to tell what kind it is. A file that is too large reads as empty."""
    return "" if _size(path) > limits.TEXT_SIZE.most else decode_text(read_bytes(path), errors="replace")


def read_document(path: Path) -> bytes:
    if _size(path) > limits.TEXT_SIZE.most:
        refusal = limits.TEXT_SIZE.refusal(path)
        raise UnreadableTextError(refusal.cause, refusal.remedy)
    return read_bytes(path)


def read_json(path: Path) -> Any:
    try:
        return limits.parse_nested(json.loads, read_text(path), path)
    except ValueError as error:
        raise UnreadableTextError(f"{path} is not valid JSON: {error}.", "Fix it, or export it again.") from error


def read_yaml(path: Path) -> Any:
    """Every value stays text, so that a class named `no` or `007` keeps its name."""
    import yaml

    limits.YAML_SIZE.check_file(path)
    try:
        return limits.parse_nested(lambda text: yaml.load(text, yaml.BaseLoader), read_text(path), path)
    except yaml.YAMLError as error:
        raise UnreadableTextError(
            f"{path} is not valid YAML: {' '.join(str(error).split())}.", "Fix that line."
        ) from error


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0
