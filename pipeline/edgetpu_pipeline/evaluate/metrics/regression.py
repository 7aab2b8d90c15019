"""MAE and RMSE, and the MAE as a share of how much the labels vary, which is what a gate in points can judge."""

from pathlib import Path

import numpy as np

from edgetpu_pipeline.data.heads import Head
from edgetpu_pipeline.data.label_kinds import Mask
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.evaluate.intervals import PairedTotals
from edgetpu_pipeline.evaluate.metrics.base import Scorer, Scores, Scoring, Size, listed
from edgetpu_pipeline.evaluate.runners import Outputs
from edgetpu_pipeline.records.accuracy import Answer


class RegressionScorer(Scorer):
    def __init__(self, scoring: Scoring, head: Head) -> None:
        self._scoring, self._head = scoring, head
        self._totals = PairedTotals()
        # Welford's running mean and sum of squared deviations, for each value of the labels.
        self._mean: np.ndarray | float = 0.0
        self._deviations: np.ndarray | float = 0.0

    def add(self, sample: Sample, reference: Outputs | None, built: Outputs) -> float:
        given, wanted = self._values(built), self._values(reference or built)
        truth = wanted if sample.label is None else _label_values(sample)
        if truth.size != given.size:
            raise InputError(
                f"The label of {sample.name} has the size {truth.size}, but {self._head.name} has {given.size}.",
                "Name the table's columns with --label-columns, or the output with `output` in [evaluate].",
            )
        self._totals.add(_errors(wanted, truth), _errors(given, truth))
        before = truth - self._mean
        self._mean = self._mean + before / self._totals.samples
        self._deviations = self._deviations + before * (truth - self._mean)
        return float(np.abs(given - wanted).mean())

    def scores(self) -> Scores:
        spread = np.sqrt(np.mean(self._deviations) / self._totals.samples)
        formulas = (
            ("relative MAE", "%", lambda totals: 100 * totals[..., 0] / totals[..., 2] / spread),
            ("MAE", "", lambda totals: totals[..., 0] / totals[..., 2]),
            ("RMSE", "", lambda totals: np.sqrt(totals[..., 1] / totals[..., 2])),
        )
        scores = Scores()
        for name, unit, formula in formulas:
            scores.metrics += self._scoring.metrics(name, self._totals.compare(formula), unit, higher_is_better=False)
        return scores

    def answer(self, sample: Sample, outputs: Outputs, picture: Size) -> Answer:
        return Answer(text=listed(self._values(outputs).tolist()))

    def truth(self, sample: Sample, picture: Size) -> Answer | None:
        return None if sample.label is None else Answer(text=listed(_label_values(sample).tolist()))

    def _values(self, outputs: Outputs) -> np.ndarray:
        values = outputs[self._head.index]
        return (values[0] if values.ndim > 1 else values).astype(np.float64).ravel()


def _label_values(sample: Sample) -> np.ndarray:
    if isinstance(sample.label, Mask) and not isinstance(sample.label.stored, Path):
        return sample.label.stored.read().astype(np.float64).ravel()
    return np.array(sample.label, np.float64)


def _errors(given: np.ndarray, truth: np.ndarray) -> tuple[float, float, float]:
    return np.abs(given - truth).mean(), np.square(given - truth).mean(), 1.0
