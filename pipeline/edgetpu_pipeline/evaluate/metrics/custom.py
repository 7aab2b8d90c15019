"""The user's own metric: a function of one sample's outputs and label, averaged over the set."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from edgetpu_pipeline.data.label_kinds import Boxes, Mask
from edgetpu_pipeline.data.labels.masks import read_mask
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.data.user_code import blaming, load_function
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.evaluate.intervals import Formula, PairedTotals
from edgetpu_pipeline.evaluate.metrics.base import Scorer, Scores, Scoring, picture_size
from edgetpu_pipeline.evaluate.runners import Outputs


class CustomScorer(Scorer):
    def __init__(self, scoring: Scoring, function: Path) -> None:
        self._scoring, self._reference = scoring, function
        self._function = load_function(function)
        self._names: list[str] = []
        self._totals = PairedTotals()

    def add(self, sample: Sample, reference: Outputs | None, built: Outputs) -> float:
        label = list(reference or built) if sample.label is None else _plain_label(sample)
        wanted = self._called(reference, label, sample) if reference else None
        self._totals.add(wanted, self._called(built, label, sample))
        return 0.0

    def scores(self) -> Scores:
        scores, higher_is_better = Scores(), self._scoring.recipe.evaluate.higher_is_better
        for position, name in enumerate(self._names):
            scores.metrics += self._scoring.metrics(name, self._totals.compare(_mean(position)), "", higher_is_better)
        return scores

    def _called(self, outputs: Outputs, label: Any, sample: Sample) -> list[float]:
        """The function's figures, and a 1 that counts the sample."""
        with blaming(self._reference):
            result = self._function([array.copy() for array in outputs], label)
        named = result if isinstance(result, Mapping) else {str(self._reference).rpartition(":")[2]: result}
        self._names = self._names or list(named)
        try:
            figures = [float(np.asarray(named[name]).item()) for name in self._names]
        except (KeyError, TypeError, ValueError):
            figures = []
        if not figures or not all(map(math.isfinite, figures)):
            raise InputError(
                f"{self._reference} returned {repr(result)[:80]} for {sample.name}.",
                "Return a finite number, or a dict of them with the same keys for every sample.",
            )
        return [*figures, 1.0]


def _mean(position: int) -> Formula:
    return lambda totals: totals[..., position] / totals[..., -1]


def _plain_label(sample: Sample) -> Any:
    """In Python's and NumPy's own types, since ours are private."""
    label = sample.label
    if isinstance(label, Mask):
        return read_mask(label) if isinstance(label.stored, Path) else label.stored.read()
    if isinstance(label, Boxes):
        size = picture_size(sample)
        classes = np.array([box.category for box in label.objects], int)
        return {"boxes": label.corners(size), "classes": classes, "size": size}
    return np.array(label) if isinstance(label, tuple) else label
