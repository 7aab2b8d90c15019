"""The loss of a detector whose boxes can be decoded."""

from typing import NamedTuple

import numpy as np

from edgetpu_pipeline.data.heads import Head
from edgetpu_pipeline.evaluate.losses.base import LOWEST_THRESHOLD, OWN_ACCURACY, Answers, Measure, row_energies
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.runtime.boxes import decode, iou, suppress

SAME_OBJECT = 0.5  # The least IoU.
_OWN_MISFIT = 0.25  # A right box typically overlaps its label halfway between that and 1.
OWN_MAP = OWN_ACCURACY / 2  # So it gets credit at half of the IoU thresholds.
_MOST_GAIN = 2.0
_MOST_CANDIDATES, _MOST_OBJECTS = 500, 30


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


def misfit(overlap: np.ndarray) -> np.ndarray:
    """The share of its credit that a box loses, over the IoU thresholds from 0.5 up, by differing from the source's.

    The source's box is itself off its label, and independent errors add in squares. So a small difference is free.
    """
    return np.clip((np.hypot(_OWN_MISFIT, 1 - overlap) - _OWN_MISFIT) / (SAME_OBJECT - _OWN_MISFIT), 0, 1)


class BoxLoss(Measure):
    """The expected drop in mAP50-95, from how the objects' scores and places differ.

    A threshold between two scores for one object costs its distance from the source's, which sums to their squared
    difference. Each object is compared with the other model's candidates before NMS, where near-ties flip for free.
    """

    def __init__(self, head: Head, decoder: BoxDecoder) -> None:
        super().__init__(head, "boxes")
        self.outputs = decoder.outputs
        self._decoder = decoder.model_dump()

    def tally(self, wanted: Answers, given: Answers) -> np.ndarray:
        own_candidates, our_candidates = self._candidates(wanted), self._candidates(given)
        own, ours = _objects(own_candidates), _objects(our_candidates)
        overlap = overlaps(own, our_candidates)
        found, confirmed = (
            _best_scores(overlap, our_candidates),
            _best_scores(overlaps(ours, own_candidates), own_candidates),
        )
        # mAP goes by the order of the scores, so a modest change in all of them alike costs nothing.
        gain = np.clip(own.scores @ found / (found @ found), 1 / _MOST_GAIN, _MOST_GAIN) if found.any() else 1.0
        stakes, kept = _over_floor(own.scores), np.minimum(_over_floor(max(gain, 1) * found), _over_floor(own.scores))
        false = np.maximum(_over_floor(min(gain, 1) * ours.scores) - _over_floor(confirmed), 0)
        # A box can be misplaced only as far as it is real, which its score tells.
        misplaced = misfit(overlap.max(axis=1, initial=0)) @ (own.scores * stakes * kept)
        lost = row_energies(stakes - kept) + row_energies(false) + misplaced
        return np.array([[OWN_MAP * lost], [row_energies(stakes) + row_energies(false)]])

    def _candidates(self, answers: Answers) -> Found:
        return Found(*decode(answers, self._decoder, LOWEST_THRESHOLD / _MOST_GAIN, 1.0, _MOST_CANDIDATES, True))


def _objects(candidates: Found) -> Found:
    scoring = candidates.above(LOWEST_THRESHOLD)
    kept = suppress(scoring.corners, scoring.classes, SAME_OBJECT, _MOST_OBJECTS)
    return Found(*(array[kept] for array in scoring))


def _best_scores(overlap: np.ndarray, candidates: Found) -> np.ndarray:
    return ((overlap > SAME_OBJECT) * candidates.scores).max(axis=1, initial=0)


def _over_floor(scores: np.ndarray) -> np.ndarray:
    return np.maximum(scores - LOWEST_THRESHOLD, 0)
