"""Reads the text, JSON and YAML files that describe a data set."""

import json
from pathlib import Path
from typing import Any

from edgetpu_pipeline.errors import InputError

MAX_TEXT_BYTES = 1 << 30  # COCO's largest annotation file has under half of this.


class UnreadableTextError(InputError):
    """A file is not text, or not of the kind that its name says."""


def read_text(path: Path) -> str:
    if path.is_file() and path.stat().st_size > MAX_TEXT_BYTES:
        raise UnreadableTextError(f"{path} is over 1 GiB.", "Give a file that describes only the samples in use.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UnreadableTextError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path and its permissions.") from error
    if "\0" in text:
        raise UnreadableTextError(f"{path} is not UTF-8 text.", "Save it as UTF-8.")
    return text


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UnreadableTextError(f"{path} is not valid JSON: {error}.", "Mend it, or export it again.") from error


def read_yaml(path: Path) -> Any:
    """Every value stays text, so that a class named `no` or `007` keeps its name."""
    import yaml

    try:
        return yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UnreadableTextError(
            f"{path} is not valid YAML: {' '.join(str(error).split())}.", "Mend that line."
        ) from error
