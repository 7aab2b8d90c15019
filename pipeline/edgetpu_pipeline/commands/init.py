"""Writes a commented recipe for a model, to start from."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Item, Table

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.recipe import RECIPE_FILE, Recipe
from edgetpu_pipeline.records.base import Task
from edgetpu_pipeline.stages.load import open_inputs
from edgetpu_pipeline.stages.state import Inputs
from edgetpu_pipeline.support.files import write_atomically
from edgetpu_pipeline.support.wording import printable, shape_text

# The keys of a section that are worth knowing, each with an example and what it does.
_Guide = dict[str, tuple[Any, str]]

_GUIDE: dict[str, _Guide] = {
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
    """Write what `recipe` states as keys, and the rest as comments. `place` is a folder or a .toml file."""
    place = (place or Path("models", recipe.name)).absolute()
    file = place if place.suffix == ".toml" else place / RECIPE_FILE
    if file.exists():
        raise InputError(f"{file} exists already.", "Edit it, or give another place as --out.")
    with open_inputs(recipe) as inputs:
        write_atomically(file, tomlkit.dumps(_document(inputs, file.parent)))
    return file


def _document(inputs: Inputs, folder: Path) -> tomlkit.TOMLDocument:
    document = tomlkit.document()
    for line in _introduction(inputs):
        document.add(tomlkit.comment(line))
    document.add(tomlkit.nl())
    stated = inputs.recipe.model_dump(exclude_defaults=True, exclude={"name"})
    _fill(document, {key: stated[key] for key in _GUIDE[""] if key in stated}, _GUIDE[""], folder)
    for section, guide in _GUIDE.items():
        if section and (guide or stated.get(section)):
            _fill(table := tomlkit.table(), stated.get(section, {}), guide, folder)
            document.add(tomlkit.nl()).add(section, table)
    return document


def _introduction(inputs: Inputs) -> Iterator[str]:
    graph = inputs.source.graph
    yield f"A {'quantized' if inputs.source.quantized else 'float'} model of {len(graph.operators)} operators."
    for side, tensors in (("input ", graph.inputs), ("output", graph.outputs)):
        for tensor in tensors:
            yield f"  {side} {printable(graph.public_name(tensor))}: {tensor.dtype} {shape_text(tensor.shape)}"
    yield "A line that starts with # is an example. docs/recipes.md lists every key."


def _fill(table: tomlkit.TOMLDocument | Table, stated: dict[str, Any], guide: _Guide, folder: Path) -> None:
    """Add the stated keys, and a commented example of each other key in the guide."""
    for key in guide | stated:
        example, advice = guide.get(key, (None, ""))
        if key in stated:
            value = _toml(stated[key], folder)
            if advice:
                value.comment(advice).trivia.comment_ws = " " * max(29 - len(key + value.as_string()), 2)
            table.add(key, value)
        else:
            table.add(tomlkit.comment(f"{f'{key} = {_toml(example).as_string()}':<28}  # {advice}"))


def _toml(value: Any, folder: Path | None = None) -> Item:
    """Convert a value for one line of TOML. Paths become relative to `folder`."""
    if isinstance(value, Path):
        relative = os.path.relpath(value, folder.resolve()) if folder and value.anchor == folder.anchor else value
        return tomlkit.item(Path(relative).as_posix())
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _toml(item, folder) for key, item in value.items()})
        return table
    return tomlkit.item(value)
