"""Reads what a build's folder says of its model."""

from __future__ import annotations

import json
import re
import warnings
from pathlib import Path
from typing import Any, Mapping, Sequence

from edgetpu_pipeline.runtime.runner import CoralError

_NOT_IN_THE_FIRST_RELEASE: dict[str, Any] = {
    "front_model": None,
    "front_inputs": [],
    "state": [],
    "head": None,
    "shortcut": None,
}


def model_files(files: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The report's list of files, by what they are for. Segments are in order."""

    def named(role: str) -> list[str]:
        names = [file["name"] for file in files if file["role"] == role]
        return sorted(names, key=lambda name: [int(index) for index in re.findall(r"_segment_(\d+)_of_", name)])

    return {
        "edgetpu_models": named("compiled"),
        "cpu_models": named("quantized"),
        "front_model": next(iter(named("front")), None),
        "tail_model": next(iter(named("tail")), None),
        "labels": next(iter(named("labels")), None),
    }


def read_manifest(folder: Path) -> dict[str, Any]:
    """The keys of a release's model.json. The report comes first, since it is kept up to date with the folder."""
    file = next((folder / name for name in ("report.json", "model.json") if (folder / name).is_file()), None)
    if file is None:
        raise CoralError("folder", f"There is no build in {folder}: it has no report.json.")
    try:
        stored = json.loads(file.read_bytes())
        if stored["format_version"] != 1:
            raise CoralError("folder", f"{file} is from a later release than this code.")
        if "interface" in stored:
            if not stored["passed"]:
                warnings.warn(f"The build in {folder} did not pass: see its report.html.", stacklevel=3)
            stored = {"name": stored["name"], **stored["interface"], **model_files(stored["files"])}
        return {**_NOT_IN_THE_FIRST_RELEASE, **stored}
    except (ValueError, KeyError, TypeError) as error:
        raise CoralError("folder", f"{file} is not a build's, or it is damaged.") from error


def guessed_head(manifest: Mapping[str, Any], outputs: Sequence[Mapping[str, Any]]) -> dict[str, Any] | None:
    """The first release did not record which output holds the classes, so its shape has to tell."""
    shapes = [tuple(tensor["shape"]) for tensor in outputs]
    image, channels_first = manifest["inputs"][0]["image"], False
    if manifest["task"] == "classification":
        wanted = len(manifest["class_names"])
        form, index = "vector", min(range(len(shapes)), key=lambda at: abs(max(shapes[at], default=1) - wanted))
    elif manifest["task"] == "segmentation" and image:
        form, index = "map", max(range(len(shapes)), key=lambda at: sorted((1, 1, *shapes[at]))[-2])
        shape, aspect = shapes[index], image["width"] / image["height"]
        if len(shape) == 4:  # Channels come first if the last two axes have the image's proportions.
            channels_first = abs(shape[3] / shape[2] - aspect) + 0.1 < abs(shape[2] / shape[1] - aspect)
            channels_first = channels_first or index in manifest["transposed_outputs"]
    else:
        return None
    tensor = outputs[index]
    is_probability = tensor["scale"] == 1 / 256  # The scale that TFLite gives a sigmoid's result.
    return {
        "index": index,
        "form": form,
        "channels_first": channels_first,
        "ending": "LOGISTIC" if is_probability else "",
        "decided": not tensor["scale"] and not tensor["dtype"].startswith("float"),
    }
