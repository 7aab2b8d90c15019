"""Recognizes the layout of a detector's boxes, from the shapes of its outputs and the values that they take."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.data.feeds import Feeds, ModelInputs
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.graph.kinds import DETECTION_POSTPROCESS
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.base import Task
from edgetpu_pipeline.records.detection import BoxDecoder, BoxLayout
from edgetpu_pipeline.rewrites.region import lineage

_SAMPLES = 3

Size = tuple[int, int]

_SLACK = 0.02  # Quantized scores stray a little outside 0 to 1.
_RARE_SCORE = 0.05  # A trained detector scores most candidates far below this.
_LARGEST_NORMALIZED = 4  # Boxes may reach beyond the image, but not so far.
_LEAST_CANDIDATES = 8
_ANCHORS_PER_CELL = 3
_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
_CHOOSING = ("TOPK_V2", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")


def find_decoder(graph: Graph, dataset: Dataset, recipe: Recipe) -> BoxDecoder | None:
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
    feeds = list(Feeds(samples or [_noise_sample(inputs)], ModelInputs(inputs, graph.inputs)))
    try:
        run = Interpreter(graph)
        results = [run(feed) for feed in feeds]
        return [
            np.concatenate([np.atleast_1d(tensor.real(result[position])) for result in results])
            for position, tensor in enumerate(graph.outputs)
        ]
    except (RuntimeError, ValueError):
        return []  # Later stages name the operator at fault.


def _noise_sample(inputs: Sequence[InputSpec]) -> Sample:
    """Grey noise shows the ranges of the outputs. Nothing is calibrated or scored on it."""
    random = np.random.default_rng(0)
    arrays = [random.integers(96, 160, spec.shape, np.uint8) if spec.image else np.zeros(spec.shape) for spec in inputs]
    return Sample("noise", tuple(arrays))


@dataclass(frozen=True)
class LayoutMatch:
    """One way to read the outputs. It has the right shapes; `is_plausible` says that the values agree."""

    decoder: BoxDecoder
    is_plausible: bool
    most_classes: float = math.inf


def read_layout(
    graph: Graph, outputs: Sequence[np.ndarray], size: Size, stated: BoxLayout | None
) -> LayoutMatch | None:
    """The first plausible reading. A layout that the user has stated needs only to fit the shapes."""
    readings = [reading for reading in _readings(graph, outputs, size) if stated in (None, reading.decoder.layout)]
    fallback = readings[0] if stated and readings else None
    return next((reading for reading in readings if reading.is_plausible), fallback)


def _readings(graph: Graph, outputs: Sequence[np.ndarray], size: Size) -> Iterator[LayoutMatch]:
    given: dict[str, Any] = {"height": size[0], "width": size[1]}
    if len(outputs) == 4 and (order := _ssd_order(graph, outputs)):
        yield LayoutMatch(BoxDecoder(layout="ssd", outputs=order, **given), _are_scores(outputs[order[2]]))
    for position, values in enumerate(outputs):
        given["outputs"] = (position,)
        if values.ndim == 4:
            yield from _grids(values, given)
        elif values.ndim == 3:
            # There are nearly always more candidates than fields.
            for fields_first in sorted((False, True), key=lambda first: values.shape[1 if first else 2]):
                rows = values.transpose(0, 2, 1) if fields_first else values
                yield from _tables(graph, rows, given | {"fields_first": fields_first})


def _tables(graph: Graph, rows: np.ndarray, given: dict[str, Any]) -> Iterator[LayoutMatch]:
    candidates, fields = rows.shape[1:]
    if fields < 5:
        return
    given = given | {"units": "pixels" if np.median(np.abs(rows[..., :4])) > _LARGEST_NORMALIZED else "normalized"}
    is_scored = candidates >= _LEAST_CANDIDATES and _are_scores(rows[..., 4])
    has_boxes = is_scored and rows[..., 2:4].min() >= -_SLACK and _cover_the_image(rows[..., :2], given)
    if fields >= 6:
        was_chosen = any(op.kind in _CHOOSING for op in graph.operators) or _are_ranked(rows)
        yield LayoutMatch(BoxDecoder(layout="nms_free", **given), _are_scores(rows[..., 4]) and was_chosen)
        classes = _score_columns(rows[..., 5:], are_rare=False)
        has_objectness = classes > 0 and _has_objectness(rows[..., : 5 + classes], given)
        decoder = BoxDecoder(layout="yolov5", classes=classes or fields - 5, **given)
        yield LayoutMatch(decoder, has_boxes and has_objectness, fields - 5)
    classes = _score_columns(rows[..., 4:], are_rare=True) or _score_columns(rows[..., 4:], are_rare=False)
    yield LayoutMatch(BoxDecoder(layout="yolov8", classes=classes or fields - 4, **given), has_boxes, fields - 4)


def _grids(values: np.ndarray, given: dict[str, Any]) -> Iterator[LayoutMatch]:
    for cells in (values, values.transpose(0, 2, 3, 1)):
        if (classes := cells.shape[3] - 5) > 0:
            is_softmax = _are_scores(cells[..., 5:]) and abs(np.median(cells[..., 5:].sum(axis=3)) - 1) < 0.25
            is_plausible = _are_scores(cells[..., 0]) and is_softmax and not _are_scores(cells[..., 1:5])
            yield LayoutMatch(BoxDecoder(layout="fastestdet", classes=classes, **given), is_plausible, classes)


def _ssd_order(graph: Graph, outputs: Sequence[np.ndarray]) -> tuple[int, ...] | None:
    """The positions of boxes, classes, scores and count. TensorFlow 1 and 2 export them in different orders."""
    firsts = [list(lineage(tensor, graph))[-1] for tensor in graph.outputs]
    for op in graph.operators:
        if op.custom_code == DETECTION_POSTPROCESS and set(op.outputs) == set(firsts):
            return tuple(firsts.index(tensor) for tensor in op.outputs)
    boxes = [at for at, values in enumerate(outputs) if values.ndim == 3 and values.shape[2] == 4]
    counts = [at for at, values in enumerate(outputs) if values.ndim == 1]
    lists = [at for at, values in enumerate(outputs) if values.ndim == 2]
    if (len(boxes), len(counts), len(lists)) != (1, 1, 2):
        return None
    classes, scores = sorted(lists, key=lambda at: not _are_whole(outputs[at]))
    return boxes[0], classes, scores, counts[0]


def _are_scores(values: np.ndarray) -> bool:
    return bool(values.size == 0 or (values.min() >= -_SLACK and values.max() <= 1 + _SLACK))


def _cover_the_image(centres: np.ndarray, given: dict[str, Any]) -> bool:
    """Candidates come from a grid, so on average they lie near the middle."""
    extent = (given["width"], given["height"]) if given["units"] == "pixels" else 1
    return bool(np.all(np.abs(centres.mean(axis=(0, 1)) / extent - 0.5) < 0.25))


def _are_whole(values: np.ndarray) -> bool:
    return np.array_equal(values, np.rint(values))


def _are_ranked(rows: np.ndarray) -> bool:
    return bool(np.all(np.diff(rows[..., 4]) <= 0)) and _are_whole(rows[..., 5]) and bool(rows[..., 4].any())


def _score_columns(columns: np.ndarray, are_rare: bool) -> int:
    """How many columns hold scores, before any mask coefficients or keypoints."""
    flat = columns.reshape(-1, columns.shape[-1])
    fit = (flat.min(axis=0) >= -_SLACK) & (flat.max(axis=0) <= 1 + _SLACK)
    if are_rare:
        fit &= np.median(flat, axis=0) < _RARE_SCORE
    return int(np.cumprod(fit).sum())


def _has_objectness(rows: np.ndarray, given: dict[str, Any]) -> bool:
    """Heads with anchors have objectness. So does any head whose class scores are high even on the background."""
    cells = [
        sum(math.ceil(given["height"] / stride) * math.ceil(given["width"] / stride) for stride in strides)
        for strides in _STRIDES
    ]
    if rows.shape[1] in [_ANCHORS_PER_CELL * count for count in cells]:
        return True
    if given["fields_first"]:
        return False
    return bool(np.median(rows[..., 4]) < _RARE_SCORE < np.median(rows[..., 5:].max(axis=2)))
