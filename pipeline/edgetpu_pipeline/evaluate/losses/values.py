"""Losses of outputs that are read as numbers: plain values, coordinates, embeddings and scores after a sigmoid."""

from collections.abc import Sequence

import numpy as np

from edgetpu_pipeline.data.heads import Head
from edgetpu_pipeline.evaluate.losses.base import Answers, Measure, Reading, row_energies
from edgetpu_pipeline.evaluate.losses.choices import sharpening, smoothed_regret
from edgetpu_pipeline.records.estimate import LossKind

_OUTLIER = 9  # Times the median energy, which is three times the median distance.
_FLOAT_NOISE = 1e-4  # Relative to an output's magnitude.
_SAME_SAMPLE = 1 - 1e-6


class ValueLoss(Measure):
    """The drop in R², the share of the variation between samples that a model explains.

    If the source gives the expected value of the truth, our squared distance from it adds to its own squared error.
    Each sample is set against the typical variation, or its own if that is larger, so a few large ones hide nothing.
    """

    def __init__(
        self, head: Head, kind: LossKind, answers: Sequence[Answers], read: Reading = np.asarray, floor: float = 0.0
    ) -> None:
        """`floor` is the least variation of one value that could matter."""
        super().__init__(head, kind)
        self._read = read
        values = np.array([self._values(each) for each in answers])
        distances = row_energies(values - np.median(values, axis=0))
        usual = values[distances <= _OUTLIER * np.median(distances)] if np.median(distances) else values
        self._centre = usual.mean(axis=0)
        energies = row_energies(values - self._centre)
        typical = np.minimum(energies, _OUTLIER * np.median(energies)).sum() / max(len(values) - 1, 1)
        least = max(_FLOAT_NOISE**2 * float(row_energies(self._centre)), floor**2 * self._centre.size)
        self._typical = max(float(typical), least)
        if not floor and energies.max() <= least:
            self._typical = float(row_energies(self._centre))
            self.blind_spot = f"the source's output {self.name} is the same for every sample"

    def tally(self, wanted: Answers, given: Answers) -> np.ndarray:
        values = self._values(wanted)
        error = float(row_energies(self._values(given) - values))
        variation = max(float(row_energies(values - self._centre)), self._typical)
        return np.array([[min(1.0, error / variation) if variation else float(error > 0)], [1.0]])

    def _values(self, answers: Answers) -> np.ndarray:
        return self._read(answers[self.index].astype(np.float32)).ravel()


class EmbeddingLoss(Measure):
    """The expected drop in top-1 of a search for the nearest of the other samples, by the source's embeddings."""

    def __init__(self, head: Head, answers: Sequence[Answers], samples: int) -> None:
        super().__init__(head, "embedding")
        self._samples = samples
        embeddings = _unit(np.array([each[head.index].ravel() for each in answers], np.float64))
        self._centre = embeddings.mean(axis=0)
        self._gallery = _unit(embeddings - self._centre)
        similarities = self._gallery @ self._gallery.T
        self._sharpening = sharpening(np.where(similarities < _SAME_SAMPLE, similarities, -1.0))

    def tally(self, wanted: Answers, given: Answers) -> np.ndarray:
        own, ours = self._similarities(wanted), self._similarities(given)
        others = own < _SAME_SAMPLE
        own, ours = self._sharpening * own[others], self._sharpening * ours[others]
        regret = smoothed_regret(own, ours, self._samples) if others.any() else 0
        return np.array([[regret], [1.0]])

    def _similarities(self, answers: Answers) -> np.ndarray:
        return self._gallery @ _unit(_unit(answers[self.index].ravel().astype(np.float64)) - self._centre)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)
