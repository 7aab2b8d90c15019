"""The loss of a detector whose boxes can be decoded."""

from typing import NamedTuple

import numpy as np

from edgetpu_pipeline.data.heads import Head
from edgetpu_pipeline.evaluate.losses.base import Answers, Measure
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.runtime.boxes import decode, iou

SCORE_THRESHOLD = 0.25
SAME_OBJECT = 0.5  # The least IoU.
_LEAST_SCORE = 0.05
_MOST_BOXES = 100
_OWN_MISFIT = 0.2  # One less the IoU of a good detector's box with its label.


class Found(NamedTuple):
    corners: np.ndarray
    scores: np.ndarray
    classes: np.ndarray

    def above(self, score: float) -> "Found":
        return Found(*(array[self.scores >= score] for array in self))


def overlaps(first: Found, second: Found) -> np.ndarray:
    """The IoU of each of the first boxes with each of the second, or 0 where their classes differ."""
    return iou(first.corners[:, np.newaxis], second.corners) * (first.classes[:, np.newaxis] == second.classes)


def matches(overlap: np.ndarray) -> np.ndarray:
    """For each row in turn, the free column that it overlaps most; or -1 if none overlaps it enough."""
    partners, overlap = np.full(len(overlap), -1), overlap.copy()
    for row in np.flatnonzero((overlap > SAME_OBJECT).any(axis=1)):
        if overlap[row, best := overlap[row].argmax()] > SAME_OBJECT:
            partners[row], overlap[:, best] = best, 0
    return partners


class BoxLoss(Measure):
    def __init__(self, head: Head, decoder: BoxDecoder) -> None:
        super().__init__(head, "boxes")
        self.outputs = decoder.outputs
        self._decoder = decoder.model_dump()

    def found(self, answers: Answers, least_score: float = _LEAST_SCORE) -> Found:
        return Found(*decode(answers, self._decoder, least_score, max_boxes=_MOST_BOXES, every_class=True))

    def tally(self, wanted: Answers, given: Answers) -> np.ndarray:
        own, ours = self.found(wanted), self.found(given)
        overlap = overlaps(own, ours)
        same = overlap > SAME_OBJECT
        missed = np.clip(own.scores - (same * ours.scores).max(axis=1, initial=0), 0, None)
        false = np.clip(ours.scores - (same.T * own.scores).max(axis=1, initial=0), 0, None)
        lost = np.square(missed).sum() + np.square(false).sum()
        return np.array([[lost], [np.square(own.scores).sum() + np.square(false).sum()]])
