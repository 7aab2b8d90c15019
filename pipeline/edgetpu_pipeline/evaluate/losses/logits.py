"""Infers which outputs a sigmoid follows in the application, from the values that the source gives."""

from collections.abc import Sequence

import numpy as np

from edgetpu_pipeline.data.heads import Head
from edgetpu_pipeline.evaluate.losses.anchors import ScoreLoss, anchor_measures
from edgetpu_pipeline.evaluate.losses.base import Answers

SATURATED = 8.5  # Beyond this a sigmoid is constant, so a build may limit logits to it.

_SURE = 3.0  # A score of 0.95.
_MOST_UNSURE = 0.1
_LEAST_SHARE = 0.002
_MOST_BUSY_ANCHORS = 0.5


def score_logits(heads: Sequence[Head], answers: Sequence[Answers]) -> set[int]:
    """Scores for many anchors, of which few fire. Where most anchors have a winner, a softmax is likelier."""
    measures = [each for each in anchor_measures(heads, (), answers) if isinstance(each, ScoreLoss)]
    found = [columns for measure in measures for columns in measure.scores if columns.are_logits]
    best = {each.head.index: np.concatenate([each(answer).max(axis=1) for answer in answers]) for each in found}
    if not any(scores.max() > 0.5 for scores in best.values()):  # Log-probabilities and decibels are never positive.
        return set()
    return {index for index, scores in best.items() if np.mean(scores > 0.5) < _MOST_BUSY_ANCHORS}


def mask_logits(heads: Sequence[Head], answers: Sequence[Answers]) -> set[int]:
    """A single map that is surely off at most pixels, surely on at some, and seldom between.

    Depths and pictures are not negative, and flows, residuals and signed distances pass evenly through zero.
    """
    found = set()
    for head in heads:
        if head.dense and head.channels == 1 and not head.decided:
            values = np.concatenate([each[head.index].ravel()[::7] for each in answers])
            on, unsure = np.mean(values > _SURE), np.mean(np.abs(values) <= _SURE)
            if np.median(values) < -SATURATED and on > _LEAST_SHARE and unsure < min(_MOST_UNSURE, on):
                found.add(head.index)
    return found
