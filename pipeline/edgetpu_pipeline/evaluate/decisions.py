"""From an output's scores to the class that it chooses: one for a vector, and one at each point of a map."""

import numpy as np

from edgetpu_pipeline.data.heads import Head

_PROBABILITY_SLACK = 0.05


def class_scores(values: np.ndarray, head: Head) -> np.ndarray:
    """(classes,) or (height, width, classes). A single score is set against its threshold, as two classes."""
    scores = _first_of_batch(values, head)
    if scores.shape[-1] > 1:
        return scores
    # A map that lies wholly between 0 and 1 is no map of logits. A single number tells nothing.
    bounded = head.form == "map" and scores.min() >= -_PROBABILITY_SLACK and scores.max() <= 1 + _PROBABILITY_SLACK
    threshold = 0.5 if head.ending == "LOGISTIC" or bounded else 0.0
    return np.concatenate([np.full_like(scores, threshold), scores], axis=-1)


def decide(values: np.ndarray, head: Head) -> np.ndarray:
    if head.decided:
        return _first_of_batch(values, head)[..., 0].astype(np.intp)
    scores = class_scores(values, head)
    if scores.shape[-1] == 2:  # Much quicker than argmax over so short an axis.
        return np.asarray(scores[..., 1] > scores[..., 0], np.intp)
    return np.asarray(scores.argmax(axis=-1))


def _first_of_batch(values: np.ndarray, head: Head) -> np.ndarray:
    """With channels last. A fixed batch of several holds copies of one sample."""
    first = values[0] if values.ndim > 1 else values
    if head.form == "vector":
        return first.reshape(-1)
    if first.ndim == 2:
        return first[..., np.newaxis]
    return np.moveaxis(first, 0, -1) if head.channels_first else first
