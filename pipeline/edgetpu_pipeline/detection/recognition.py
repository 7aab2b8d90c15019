"""Recognises how a model's outputs hold boxes, from their shapes and from the values that they take."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from edgetpu_pipeline.data.feeds import source_feed
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.detection.layouts import read_layout
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.base import Task
from edgetpu_pipeline.records.detection import BoxDecoder

if TYPE_CHECKING:
    from edgetpu_pipeline.data.dataset import Dataset

_SAMPLES = 3


def find_decoder(graph: Graph, dataset: "Dataset", recipe: Recipe) -> BoxDecoder | None:
    """None for a model that gives no boxes that we know. This runs the model, on noise if there is no data."""
    stated = recipe.evaluate
    image = next((spec.image for spec in dataset.inputs if spec.image), None)
    reading = None
    if image and (stated.box_layout or (recipe.task in (None, Task.DETECTION) and _may_hold_boxes(graph))):
        samples = dataset.calibration or dataset.evaluation
        outputs = _outputs(graph, dataset.inputs, samples[:_SAMPLES] if samples else ())
        reading = read_layout(graph, outputs, (image.height, image.width), stated.box_layout)
    if image and reading:
        overrides = {"units": stated.box_units, "classes": stated.box_classes}
        if stated.box_classes and stated.box_classes > reading.most_classes:
            raise InputError(
                f"`box_classes` is {stated.box_classes}, but the output has room for {reading.most_classes} classes.",
                "Count only the class scores, or leave the key out.",
            )
        return reading.decoder.model_copy(update={key: value for key, value in overrides.items() if value})
    if stated.box_layout:
        shapes = ", ".join(str(tensor.shape) for tensor in graph.outputs)
        raise InputError(
            f"`box_layout` is {stated.box_layout}, which does not fit this model's outputs: {shapes}.",
            "Leave the key out, or see the layouts in docs/detectors.md.",
        )
    return None


def _may_hold_boxes(graph: Graph) -> bool:
    """Judges by shapes alone, so that a classifier or a full-size segmenter need not be run."""
    sides = {size for tensor in graph.inputs for size in tensor.shape if size > 3}
    return len(graph.outputs) == 4 or any(
        tensor.rank in (3, 4) and sorted(tensor.shape)[-2] > 1 and not sides <= set(tensor.shape)
        for tensor in graph.outputs
    )


def _outputs(graph: Graph, inputs: Sequence[InputSpec], samples: Sequence[Sample]) -> list[np.ndarray]:
    """Each output's real values, with the samples along the batch axis. Empty if the model cannot run."""
    feeds = [source_feed(sample, inputs, graph.inputs) for sample in samples] or [_made_up_feed(graph, inputs)]
    try:
        run = Interpreter(graph)
        results = [run(feed) for feed in feeds]
        return [
            np.concatenate([np.atleast_1d(tensor.real(result[position])) for result in results])
            for position, tensor in enumerate(graph.outputs)
        ]
    except (RuntimeError, ValueError):
        return []  # Later stages name the operator at fault.


def _made_up_feed(graph: Graph, inputs: Sequence[InputSpec]) -> tuple[np.ndarray, ...]:
    """Grey noise shows the ranges of the outputs. Nothing is calibrated or scored on it."""
    random = np.random.default_rng(0)
    arrays = [random.integers(96, 160, spec.shape, np.uint8) if spec.image else np.zeros(spec.shape) for spec in inputs]
    return source_feed(Sample("noise", tuple(arrays)), inputs, graph.inputs)
