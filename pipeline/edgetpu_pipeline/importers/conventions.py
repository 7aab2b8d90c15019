"""What an exporter notes about how its model is used. Only Ultralytics does, in an ONNX file's metadata."""

import ast
from collections.abc import Mapping
from dataclasses import replace

from edgetpu_pipeline.importers.source import Source

_MAX_NAMES_LENGTH = 1 << 22


def with_conventions(source: Source, metadata: Mapping[str, str]) -> Source:
    if metadata.get("author") != "Ultralytics":
        return source
    preprocess = {"preset": "unit", "resize": "crop"} if metadata.get("task") == "classify" else {"preset": "yolo"}
    return replace(source, preprocess=tuple(preprocess.items()), class_names=_class_names(metadata.get("names", "")))


def _class_names(text: str) -> tuple[str, ...]:
    """From a dictionary as Python prints it: {0: 'person', 1: 'bicycle'}."""
    try:
        names = ast.literal_eval(text[:_MAX_NAMES_LENGTH])
        return tuple(str(names[index]) for index in range(len(names)))
    except (ValueError, SyntaxError, TypeError, KeyError, RecursionError, MemoryError):
        return ()
