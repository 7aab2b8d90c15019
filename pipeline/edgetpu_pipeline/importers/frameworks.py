"""Runs a source in the framework that it came from, so that the import can be checked against it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgetpu_pipeline.importers.source import Format, Source, is_pytorch
from edgetpu_pipeline.importers.suppression import NMS_CUT
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.support.isolation import isolated
from edgetpu_pipeline.support.tools import installed_version

Arrays = tuple[np.ndarray, ...]


@dataclass(frozen=True)
class FrameworkRun:
    framework: str
    outputs: list[Arrays]  # For each feed.


def run_in_framework(recipe: Recipe, source: Source, feeds: Sequence[Arrays]) -> FrameworkRun:
    """For the formats that are read through ONNX. `feeds` are in the source's own layout."""
    if any(notice.code == NMS_CUT for notice in source.notices):
        recipe = recipe.overridden({"source.outputs": [source.graph.public_name(y) for y in source.graph.outputs]})
    if source.batch == 1:
        return _run(recipe, source.format, feeds)
    run = _run(recipe, source.format, [tuple(x.repeat(source.batch, axis=0) for x in feed) for feed in feeds])
    return FrameworkRun(run.framework, [tuple(y[: len(y) // source.batch] for y in each) for each in run.outputs])


def _run(recipe: Recipe, format: Format, feeds: Sequence[Arrays]) -> FrameworkRun:
    if is_pytorch(format):
        from edgetpu_pipeline.importers.pytorch.export import run_pytorch

        return FrameworkRun(f"PyTorch {installed_version('torch')}", run_pytorch(recipe, format, feeds))
    framework = f"ONNX Runtime {installed_version('onnxruntime')}"
    if format == "caffe2":  # Caffe2 itself cannot be installed beside any current package.
        framework += ", standing in for Caffe2"
    outputs = isolated("Running the source in ONNX Runtime", _run_onnx, recipe, format, feeds)
    return FrameworkRun(framework, outputs)


def _run_onnx(recipe: Recipe, format: Format, feeds: Sequence[Arrays]) -> list[Arrays]:
    from edgetpu_pipeline.importers.load import read_as_onnx
    from edgetpu_pipeline.importers.onnx.runtime import run_onnx

    return run_onnx(read_as_onnx(recipe, format), recipe.source, feeds)
