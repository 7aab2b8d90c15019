"""Notices a collapse: the reference's output varies, and the built model's does not."""

import numpy as np

from edgetpu_pipeline.data.heads import Head
from edgetpu_pipeline.evaluate.decisions import class_scores

_NOISE_SHARE = 1e-4  # Of an output's magnitude. An untrained network varies by less.
_PROBABILITY_NOISE = 2 / 256  # Probabilities have a fixed step, and within two of those they say the same.
_CLEAR_MARGIN = 0.1
_MIN_LOST_SHARE, _MIN_LOST = 0.01, 3


class CollapseWatch:
    """There are two kinds: the same values whatever the input, and values that vary but always choose one class."""

    def __init__(self, head: Head) -> None:
        self._head = head
        self.samples = 0
        self._first: tuple[np.ndarray, np.ndarray] | None = None
        self.varies = False
        self._variation = self._magnitude = 0.0
        self._built_classes: set[int] = set()
        self._reference_classes: set[int] = set()
        self._decisions = self._clearly_lost = 0

    def add_values(self, reference: np.ndarray, built: np.ndarray) -> None:
        self.samples += 1
        if self.varies:
            return
        reference = reference.astype(np.float64)
        self._first = self._first or (reference, built)
        self.varies = not np.array_equal(built, self._first[1])
        # Values that differ within one sample count too, where ours are all alike.
        within = np.ptp(reference) if np.ptp(built.astype(np.float64)) == 0 else 0.0
        self._variation = max(self._variation, float(np.abs(reference - self._first[0]).max()), float(within))
        self._magnitude = max(self._magnitude, float(np.abs(reference).max()))

    def add_decisions(self, reference: np.ndarray, wanted: np.ndarray, chosen: np.ndarray) -> None:
        if self.chooses_several:
            return
        self._built_classes.update(np.unique(chosen).tolist())
        self._reference_classes.update(np.unique(wanted).tolist())
        self._decisions += chosen.size
        if self._head.decided:
            self._clearly_lost += int(np.count_nonzero(wanted != chosen))
        else:
            scores = class_scores(reference, self._head)
            margins = scores.max(axis=-1) - scores[..., chosen.flat[0]]
            self._clearly_lost += int(np.count_nonzero(margins > _CLEAR_MARGIN))

    @property
    def chooses_several(self) -> bool:
        return len(self._built_classes) > 1

    @property
    def collapsed(self) -> bool:
        one_class = len(self._built_classes) == 1 and len(self._reference_classes) > 1
        if one_class and self._clearly_lost >= max(_MIN_LOST, _MIN_LOST_SHARE * self._decisions):
            return True
        return not self.varies and self._variation > self._noise_floor()

    def _noise_floor(self) -> float:
        if self._head.ending == "SOFTMAX":  # Over very many classes, even the winner's share may be that small.
            return min(_PROBABILITY_NOISE, self._magnitude / 2)
        return _PROBABILITY_NOISE if self._head.ending == "LOGISTIC" else _NOISE_SHARE * self._magnitude
