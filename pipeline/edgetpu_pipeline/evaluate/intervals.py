"""Paired 95 % confidence intervals for the difference between two models on the same samples."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

Interval = tuple[float, float]
# From totals, along the last axis, to a figure. It is applied to many resampled totals at once.
Formula = Callable[[np.ndarray], np.ndarray]

BUCKETS = 1000
_MIN_SAMPLES = 5
_Z = 1.96


def resampling_weights(count: int, rounds: int) -> np.ndarray:
    """How often each of `count` things is drawn, in each round of a seeded bootstrap."""
    return np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), rounds).astype(np.float64)


def central_interval(resampled: np.ndarray, measured: float, samples: int) -> Interval | None:
    """Widened to hold what was measured: one rare class can carry a mean over classes, and many rounds lack it."""
    finite = resampled[np.isfinite(resampled)]
    if samples < _MIN_SAMPLES or not finite.size:
        return None
    low, high = np.percentile(finite, (2.5, 97.5)).tolist()
    return min(low, float(measured)), max(high, float(measured))


def proportion_interval(lost: int, gained: int, samples: int) -> Interval:
    """In points, by Agresti and Min. A bootstrap would claim certainty whenever no sample happened to flip."""
    total, lost_share, gained_share = samples + 2, (lost + 0.5) / (samples + 2), (gained + 0.5) / (samples + 2)
    centre = lost_share - gained_share
    margin = _Z * math.sqrt((lost_share + gained_share - centre**2) / total)
    drop = (lost - gained) / samples
    return 100 * max(-1.0, min(drop, centre - margin)), 100 * min(1.0, max(drop, centre + margin))


class PairedTotals:
    """Sums of what each sample contributes to a figure, for the reference and for the built model.

    Samples are dealt into a fixed number of buckets, and those are resampled, so memory does not grow with the set.
    """

    def __init__(self) -> None:
        self.samples = 0
        self._buckets: list[np.ndarray] = []

    def add(self, reference: ArrayLike | None, built: ArrayLike) -> None:
        pair = np.array([built if reference is None else reference, built], np.float64)
        if self.samples < BUCKETS:
            self._buckets.append(pair)
        else:
            self._buckets[self.samples % BUCKETS] += pair
        self.samples += 1

    def compare(self, formula: Formula) -> tuple[float, float, Interval | None]:
        """The reference's figure, the built model's, and the interval of the first less the second."""
        with np.errstate(divide="ignore", invalid="ignore"):
            reference, built = formula(self._totals).tolist()
            resampled = formula(self._resampled)
        return reference, built, central_interval(resampled[:, 0] - resampled[:, 1], reference - built, self.samples)

    @cached_property
    def _totals(self) -> np.ndarray:
        return np.sum(self._buckets, axis=0)

    @cached_property
    def _resampled(self) -> np.ndarray:
        return np.tensordot(resampling_weights(len(self._buckets), 1000), np.array(self._buckets), axes=1)
