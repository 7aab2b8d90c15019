"""Recognizes the layout of a detector's boxes, from the shapes of its outputs and the values that they take."""

from collections.abc import Iterator, Sequence

import numpy as np

from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.data.feeds import Feeds, ModelInputs
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.detection.anchors import anchor_matches
from edgetpu_pipeline.detection.evidence import LayoutMatch, OutputEvidence, are_scores, are_whole, unlike_scores
from edgetpu_pipeline.detection.instances import with_keypoints_or_masks
from edgetpu_pipeline.detection.separate import binned_matches, separate_matches
from edgetpu_pipeline.detection.yolo import yolo_matches
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.graph.kinds import DETECTION_POSTPROCESS
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.recipe.boxes import BoxKeys
from edgetpu_pipeline.records.base import Task
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.rewrites.region import lineage

_SAMPLES = 3
_SEE_THE_LAYOUTS = "Leave the key out, or see the layouts in docs/detectors.md."


def find_decoder(graph: Graph, dataset: Dataset, recipe: Recipe) -> BoxDecoder | None:
    """None for a model that gives no boxes that we know. This runs the model, on noise if there is no data."""
    stated, layout = recipe.evaluate, recipe.evaluate.layout
    image = next((spec.image for spec in dataset.inputs if spec.image), None)
    if image and (layout or (recipe.task in (None, Task.DETECTION) and _may_hold_boxes(graph))):
        samples = dataset.calibration or dataset.evaluation
        outputs = _outputs(graph, dataset.inputs, samples[:_SAMPLES] if samples else ())
        evidence = OutputEvidence(graph, outputs, image.height, image.width, stated)
        if match := _best_match(evidence):
            decoder = _with_stated_classes(match, stated)
            _check_names(decoder, dataset.class_names, outputs)
            return with_keypoints_or_masks(decoder, evidence)
    if layout:
        shapes = ", ".join(str(tensor.shape) for tensor in graph.outputs)
        cause = f"`box_layout` is {stated.box_layout or layout}, which does not fit this model's outputs: {shapes}."
        raise InputError(cause, _SEE_THE_LAYOUTS)
    return None


def _best_match(evidence: OutputEvidence) -> LayoutMatch | None:
    """The first plausible match. A stated layout need not be plausible, but the values must not contradict it."""
    stated = evidence.stated
    matches = [match for match in _matches(evidence) if stated.layout in (None, match.decoder.layout)]
    if plausible := _first_plausible(matches):
        return plausible
    if not stated.layout and not (stated.box_units or stated.box_format):
        return None
    unaided = _first_plausible(list(_matches(evidence.unaided())))
    if not stated.layout:
        matches = [match for match in matches if unaided and match.decoder.layout == unaided.decoder.layout]
    if matches and matches[0].contradiction:
        keys = stated.model_dump(include={"box_layout", "box_units", "box_format", "box_scores"}, exclude_none=True)
        statement = " and ".join(f"`{key}` is {value}" for key, value in keys.items()) or "Anchors are stated"
        found = unaided and f"Leave that out: the build recognizes this model as {unaided.decoder.layout}."
        raise InputError(
            f"{statement}, but {matches[0].contradiction}.", found or matches[0].remedy or _SEE_THE_LAYOUTS
        )
    return matches[0] if matches else None


def _first_plausible(matches: Sequence[LayoutMatch]) -> LayoutMatch | None:
    return next((match for match in matches if match.is_plausible and not match.contradiction), None)


def _matches(evidence: OutputEvidence) -> Iterator[LayoutMatch]:
    """Every layout that fits the shapes, with those that need the most evidence first."""
    outputs = evidence.outputs
    if len(outputs) == 4 and (order := _ssd_order(evidence.graph, outputs)):
        scores = outputs[order[2]]
        decoder = evidence.decoder("ssd", outputs=order, units=evidence.stated.box_units or "normalized")
        yield LayoutMatch(decoder, are_scores(scores), contradiction=unlike_scores(scores))
    yield from anchor_matches(evidence)
    yield from binned_matches(evidence)
    yield from separate_matches(evidence)
    yield from yolo_matches(evidence)


def _with_stated_classes(match: LayoutMatch, stated: BoxKeys) -> BoxDecoder:
    if stated.box_classes and stated.box_classes > match.most_classes:
        raise InputError(
            f"`box_classes` is {stated.box_classes}, but the output has room for {match.most_classes} classes.",
            "Count only the class scores, or leave the key out.",
        )
    return match.decoder.model_copy(update={"classes": stated.box_classes or match.decoder.classes})


def _check_names(decoder: BoxDecoder, names: Sequence[str], outputs: Sequence[np.ndarray]) -> None:
    if decoder.background == "first" and len(names) == decoder.classes + 1:
        raise InputError(
            f"There are {len(names)} class names, but the model's first score is the background, which is no class.",
            f"Remove the first name, {names[0]!r}, from the class names.",
        )
    if names and decoder.layout == "nms_free" and not decoder.classes:  # Only its answers tell of its classes.
        rows = np.moveaxis(outputs[decoder.outputs[0]], 1 if decoder.fields_first else 2, 0)
        if (highest := round(float(rows[5][rows[4] > 0].max(initial=0)))) >= len(names):
            raise InputError(
                f"There are {len(names)} class names, but the model gives the class number {highest}.",
                "Give --class-names with one name a line, for each of the model's classes from 0.",
            )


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
    classes, scores = sorted(lists, key=lambda at: not are_whole(outputs[at]))
    return boxes[0], classes, scores, counts[0]
