"""From an output's scores to the class that it chooses: one for a vector, and one at each point of a map."""

from __future__ import annotations

from typing import Any

import numpy as np

_PROBABILITY_SLACK = 0.05


def class_scores(values: np.ndarray, head: Any) -> np.ndarray:
    """(classes,) or (height, width, classes). A single score is set against its threshold, as two classes.

    `head` has the attributes of `interface.head` in report.json.
    """
    scores = first_of_batch(values, head)
    if scores.shape[-1] > 1:
        return scores
    return np.concatenate([np.full_like(scores, _threshold(scores, head)), scores], axis=-1)


def decide(values: np.ndarray, head: Any) -> np.ndarray:
    scores = first_of_batch(values, head)
    if head.decided:
        return scores[..., 0].astype(np.intp)
    if scores.shape[-1] == 1:
        return np.asarray(scores[..., 0] > _threshold(scores, head), np.intp)
    if scores.shape[-1] == 2:  # Much quicker than argmax over so short an axis.
        return np.asarray(scores[..., 1] > scores[..., 0], np.intp)
    return np.asarray(scores.argmax(axis=-1))


def ranked_classes(values: np.ndarray, head: Any) -> tuple[np.ndarray, np.ndarray]:
    """A vector's classes and their scores, best first. Of equal scores the first class wins, as with argmax."""
    if head.decided:
        return decide(values, head).reshape(1), np.ones(1, np.float32)
    scores = class_scores(values, head)
    if first_of_batch(values, head).size == 1:  # The other class gets 1 - p, or the negative of a logit.
        scores = np.array([2 * scores[0] - scores[1], scores[1]])
    order = np.argsort(-scores, kind="mergesort")
    return order, scores[order]


def _threshold(scores: np.ndarray, head: Any) -> float:
    if head.ending == "LOGISTIC":
        return 0.5
    # A map that lies wholly between 0 and 1 is no map of logits. A single number tells nothing.
    bounded = head.form == "map" and scores.min() >= -_PROBABILITY_SLACK and scores.max() <= 1 + _PROBABILITY_SLACK
    return 0.5 if bounded else 0.0


def first_of_batch(values: np.ndarray, head: Any) -> np.ndarray:
    """With channels last. A fixed batch of several holds copies of one sample."""
    first = values[0] if values.ndim > 1 else values
    if head.form == "vector":
        return first.reshape(-1)
    if first.ndim == 2:
        return first[..., np.newaxis]
    return np.moveaxis(first, 0, -1) if head.channels_first else first
