"""Foretells how far channels will go on unseen samples, from how their peaks vary between batches.

A range that fits the calibration samples can be far too tight for the next ones. This is worst where a channel has few
values and fires for few images, as in a classifier's last layers, and those rare values are the answer. Peaks follow
an extreme-value (Gumbel) law, whose tail says what clipping at a given level will cost.
"""

from dataclasses import dataclass

import numpy as np

_SCALE_PER_DEVIATION = np.sqrt(6) / np.pi


@dataclass(frozen=True)
class Peaks:
    """The upper side of each channel. For the lower side, negate the values."""

    mode: np.ndarray
    spread: np.ndarray
    ceiling: np.ndarray  # Where a channel or its tensor has hit the same peak twice, something bounds it there.

    @classmethod
    def of(cls, peaks: np.ndarray) -> "Peaks":
        """`peaks` has a row for each batch."""
        peaks = peaks.astype(np.float64)
        highest, spread = peaks.max(0), peaks.std(0) * _SCALE_PER_DEVIATION
        is_bounded = ((peaks == highest).sum(0) > 1) | (spread == 0)
        overall = highest.max() if (peaks.max(1) == highest.max()).sum() > 1 else np.inf
        return cls(peaks.mean(0) - np.euler_gamma * spread, spread + 1e-300, np.where(is_bounded, highest, overall))

    def clipping_errors(self, limits: np.ndarray) -> np.ndarray:
        """For each limit, the squared error that clipping there is expected to cause in one batch."""
        excess = self.mode - limits[:, None]
        tail = 2 * self.spread**2 * np.exp(np.maximum(np.minimum(excess, 0), -50 * self.spread) / self.spread)
        excess = np.maximum(excess, 0)
        errors = tail + excess * (excess + 2 * self.spread)
        return np.minimum(errors, np.maximum(self.ceiling - limits[:, None], 0) ** 2).sum(1)

    def reach(self, values: float, clipping_cost: float) -> np.ndarray:
        """The limit of least error for each channel on a grid of its own, with so many `values` in a batch."""
        level = np.abs(self.mode) + 4 * self.spread
        balance = 12 * 255**2 * clipping_cost * self.spread / (values * level)
        return np.minimum(self.mode + self.spread * np.log(np.maximum(balance, 1)), self.ceiling)
