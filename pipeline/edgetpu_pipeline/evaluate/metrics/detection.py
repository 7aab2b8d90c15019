"""COCO mAP, on boxes in each picture's own pixels."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgetpu_pipeline.data.label_kinds import Boxes
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.evaluate.intervals import BUCKETS, central_interval, resampling_weights
from edgetpu_pipeline.evaluate.losses.boxes import Found
from edgetpu_pipeline.evaluate.metrics.base import Scorer, Scores, Scoring, Size, picture_size
from edgetpu_pipeline.evaluate.metrics.coco import MAX_BOXES, CocoMatches
from edgetpu_pipeline.evaluate.runners import Outputs
from edgetpu_pipeline.records.accuracy import Answer, Box, Metric
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.runtime.boxes import decode, iou
from edgetpu_pipeline.runtime.resize import boxes_on_picture

# The name, the range of areas, and which of the IoU thresholds from 0.5 to 0.95 are averaged.
_METRICS = (("mAP50-95", "all", slice(None)), ("mAP50", "all", slice(1)), ("mAP50-95 small", "small", slice(None)))
MIN_SCORE = 0.001
CONFIDENT = 0.25  # Boxes that an application would show. The reference's are the truth where there are no labels.
_SAME_OBJECT = 0.5
_ROUNDS = 200
_BOXES_SHOWN = 30
_MIN_LOCATED = 10


class DetectionScorer(Scorer):
    def __init__(self, scoring: Scoring, decoder: BoxDecoder) -> None:
        self._scoring, self._decoder, self._resizing = scoring, decoder.model_dump(), scoring.resizing
        self._reference, self._built = CocoMatches(), CocoMatches()
        self._class_agrees = Counter[bool]()

    def add(self, sample: Sample, reference: Outputs | None, built: Outputs) -> float:
        given = self._found(sample, built)
        wanted = self._found(sample, reference) if reference else given
        truth = coco_boxes(wanted.above(CONFIDENT))
        if isinstance(sample.label, Boxes):
            truth = coco_truth(sample.label, picture_size(sample))
            self._compare_classes(sample.label, picture_size(sample), wanted.above(CONFIDENT))
        self._built.add(truth, coco_boxes(given))
        if reference:
            self._reference.add(truth, coco_boxes(wanted))
        return _lost_score(wanted.above(CONFIDENT), given) + _lost_score(given.above(CONFIDENT), wanted)

    def scores(self) -> Scores:
        models = (self._reference, self._built) if self._scoring.has_reference else (self._built,)
        return Scores(compared(self._scoring, models, _METRICS), notices=self._numbering_notices())

    def answer(self, sample: Sample, outputs: Outputs, picture: Size) -> Answer:
        found = self._found(sample, outputs, every_class=False).above(CONFIDENT)
        shown = list(zip(found.corners, found.classes.tolist(), found.scores.tolist(), strict=True))[:_BOXES_SHOWN]
        return Answer(boxes=tuple(self._box(sample, *each) for each in shown))

    def truth(self, sample: Sample, picture: Size) -> Answer | None:
        if not isinstance(sample.label, Boxes):
            return None
        pairs = list(zip(sample.label.corners(picture_size(sample)), sample.label.objects, strict=True))[:_BOXES_SHOWN]
        return Answer(boxes=tuple(self._box(sample, corners, box.category, None) for corners, box in pairs))

    def _found(self, sample: Sample, outputs: Outputs, every_class: bool = True) -> Found:
        corners, scores, classes = decode(
            outputs, self._decoder, MIN_SCORE, max_boxes=MAX_BOXES, every_class=every_class
        )
        return Found(boxes_on_picture(corners, picture_size(sample), self._resizing), scores, classes)

    def _box(self, sample: Sample, corners: np.ndarray, number: int, score: float | None) -> Box:
        left, top, right, bottom = np.clip(corners / np.tile(picture_size(sample), 2), 0, 1).round(4).tolist()
        return Box(label=self._scoring.class_name(number), score=score, left=left, top=top, right=right, bottom=bottom)

    def _compare_classes(self, label: Boxes, size: Size, found: Found) -> None:
        for box, overlaps in zip(label.objects, iou(label.corners(size)[:, None], found.corners), strict=True):
            if (there := found.classes[overlaps > _SAME_OBJECT]).size:
                self._class_agrees[box.category in there] += 1

    def _numbering_notices(self) -> list[Notice]:
        """Another numbering of the classes fails both models alike, so no drop would show it."""
        differing, located = self._class_agrees[False], self._class_agrees.total()
        if located < _MIN_LOCATED or differing < 0.4 * located:
            return []
        message = f"The model finds {located} of the labelled objects, but gives {differing} of them another class."
        remedy = "If it numbers its classes unlike the labels, give its --class-names, or a --label-offset."
        return [Notice(code="class_numbering_suspected", message=message, remedy=remedy)]


def compared(scoring: Scoring, models: Sequence[CocoMatches], wanted: Sequence[tuple[str, str, slice]]) -> list[Metric]:
    """`models` are the reference's matches, if there is one, and the built model's. `wanted` is as `_METRICS`."""
    weights = resampling_weights(min(models[-1].pictures, BUCKETS), _ROUNDS)
    areas = dict.fromkeys(area for _, area, _ in wanted)
    figures = {area: np.array([model.average_precision(area) for model in models]) for area in areas}
    resampled = {area: np.array([model.resampled(area, weights) for model in models]) for area in areas}
    metrics = []
    for name, area, thresholds in wanted:
        point, rounds = figures[area][:, thresholds].mean(axis=-1), resampled[area][..., thresholds].mean(axis=-1)
        interval = central_interval(rounds[0] - rounds[-1], point[0] - point[-1], models[-1].pictures)
        metrics += scoring.metrics(name, (float(point[0]), float(point[-1]), interval))
    return metrics


def _coco_box(corners: list[float], number: int) -> dict[str, Any]:
    left, top, right, bottom = corners
    width, height = right - left, bottom - top
    return {"bbox": [left, top, width, height], "area": width * height, "category_id": number, "iscrowd": 0}


def coco_boxes(found: Found) -> list[dict[str, Any]]:
    rows = zip(*(array.tolist() for array in found), strict=True)
    return [_coco_box(corners, number) | {"score": score} for corners, score, number in rows]


def coco_truth(label: Boxes, size: Size) -> list[dict[str, Any]]:
    truth = []
    for corners, box in zip(label.corners(size).tolist(), label.objects, strict=True):
        described = _coco_box(corners, box.category) | {"iscrowd": int(box.crowd)}
        # A box whose area is out of every range is ignored, as VOC's difficult ones should be.
        truth.append(described | {"area": -1 if box.difficult else box.area or described["area"]})
    return truth


def _lost_score(wanted: Found, given: Found) -> float:
    """By how much the scores that `given` has for the same objects fall short."""
    same = (iou(wanted.corners[:, None], given.corners) > _SAME_OBJECT) & (
        wanted.classes[:, np.newaxis] == given.classes
    )
    return float(np.clip(wanted.scores - (same * given.scores).max(axis=1, initial=0), 0, None).sum())
