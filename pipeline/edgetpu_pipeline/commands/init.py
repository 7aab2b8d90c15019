"""Writes a commented recipe for a model, to start from."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.recipe import RECIPE_FILE, Recipe
from edgetpu_pipeline.records.base import Task
from edgetpu_pipeline.stages.load import open_inputs
from edgetpu_pipeline.stages.state import Inputs
from edgetpu_pipeline.support.files import write_atomically
from edgetpu_pipeline.support.wording import shape_text

# For each section, the keys worth knowing: an example, and what the key does.
_GUIDE: dict[str, dict[str, tuple[Any, str]]] = {
    "": {
        "model": ("model.keras", "Paths are relative to this file."),
        "task": (Task.CLASSIFICATION, "Or segmentation, detection, regression, other. Inferred if left out."),
    },
    "source": {},
    "data": {
        "calibration": ("samples", "Required: 100 or more real samples. A folder, .npy, .npz, or file.py:function."),
        "evaluation": ("validation", "With its labels. Without it, a share of the calibration samples is set aside."),
        "label_offset": (1, "Added to each label, for a model whose class 0 is background."),
    },
    "preprocess": {
        "mean": (127.5, "As in training: the model saw (pixel - mean) / std, with pixels from 0 to 255."),
        "std": (127.5, "One value, or a list with one for each channel."),
        "preset": ("imagenet", "In place of both: raw, unit, mobilenet, imagenet, caffe, yolo and others."),
        "bgr": (True, "If it was trained on images that OpenCV read."),
        "resize": ("crop", "Or stretch, the default, or letterbox."),
    },
    "quantize": {"effort": ("best", "Or fast, or default.")},
    "output": {"consumer": ("frigate", "Or ultralytics, or pycoral: write what that program reads.")},
    "gates": {
        "max_accuracy_drop": (2.0, "Points of the task's metric."),
        "max_cpu_operators": (0, "Operators that may stay off the Edge TPU."),
        "max_latency_ms": (10, "Checked on a board."),
    },
    "board": {"host": ("user@host", "Where `deploy` puts it.")},
}


def write_initial_recipe(recipe: Recipe, place: Path | None) -> Path:
    """What `recipe` states is written as keys, and the rest as comments. `place` is a folder or a .toml file."""
    place = (place or Path("models", recipe.name)).absolute()
    file = place if place.suffix == ".toml" else place / RECIPE_FILE
    if file.exists():
        raise InputError(f"{file} exists already.", "Edit it, or give another place as --out.")
    with open_inputs(recipe) as inputs:
        write_atomically(file, "\n".join((*_introduction(inputs), *_sections(inputs.recipe, file.parent))) + "\n")
    return file


def _introduction(inputs: Inputs) -> Iterator[str]:
    graph = inputs.source.graph
    yield f"# A {'quantized' if inputs.source.quantized else 'float'} model of {len(graph.operators)} operators."
    for side, tensors in (("input ", graph.inputs), ("output", graph.outputs)):
        for tensor in tensors:
            yield f"#   {side} {_toml(graph.public_name(tensor))}: {tensor.dtype} {shape_text(tensor.shape)}"
    yield "# A line that starts with # is an example. docs/recipes.md lists every key."


def _sections(recipe: Recipe, folder: Path) -> Iterator[str]:
    stated = recipe.model_dump(exclude_defaults=True, exclude={"name"})
    for section, guide in _GUIDE.items():
        keys = stated.get(section, {}) if section else {key: stated[key] for key in guide if key in stated}
        if keys or guide:
            yield f"\n[{section}]" if section else ""
        for key in dict.fromkeys((*guide, *keys)):
            example, comment = guide.get(key, (None, ""))
            line = f"{key} = {_toml(keys[key], folder)}" if key in keys else f"# {key} = {_toml(example)}"
            yield f"{line:<30}  # {comment}" if comment else line


def _toml(value: Any, folder: Path | None = None) -> str:
    if isinstance(value, Path) and folder and value.anchor == folder.anchor:
        value = Path(os.path.relpath(value, folder.resolve()))
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + " }"
    # JSON's strings, numbers, booleans and lists are TOML's too.
    return json.dumps(value.as_posix() if isinstance(value, Path) else value, ensure_ascii=False)
