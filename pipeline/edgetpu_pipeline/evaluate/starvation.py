"""Finds output channels that are left with a handful of levels, since one step has to serve wider ones too.

Counting the levels that a channel takes would not do: a rare class stays at zero in a healthy model. So the range that
the reference's channel covers is set against our step, and channels of a like range are judged by the widest of them.
Scores beside boxes in pixels are a group of their own, and starve. A rare class is grouped with the common ones, or
moves too little to matter.
"""

from typing import Literal

import numpy as np

# Scores that compete for one decision stand or fall together. Each of a regression's values matters alone.
Judged = Literal["together", "in groups", "alone"]

_GAP_BETWEEN_GROUPS = 16
_SPAN_THAT_MATTERS = {"together": 0.1, "in groups": 0.1, "alone": 1e-3}
_MIN_VALUES = 8  # Fewer do not show a channel's range.


class ChannelRanges:
    """The least and greatest value of each channel. Channels may lie along the last axis or the second."""

    def __init__(self) -> None:
        self._ends: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._values = 0

    def add(self, reference: np.ndarray) -> None:
        self._values += reference.size
        for axis in sorted({reference.ndim - 1, min(1, reference.ndim - 1)}):
            by_channel = np.moveaxis(reference, axis, 0).reshape(reference.shape[axis], -1)
            low, high = by_channel.min(axis=1).astype(np.float64), by_channel.max(axis=1).astype(np.float64)
            known_low, known_high = self._ends.get(axis, (low, high))
            self._ends[axis] = np.minimum(low, known_low), np.maximum(high, known_high)

    def starved(self, step: float, min_levels: int, judged: Judged) -> tuple[tuple[int, ...], int | None]:
        """The starved channels, and the levels that the widest of them has."""
        for low, high in sorted(self._ends.values(), key=lambda ends: len(ends[0])):
            spans = high - low
            if self._values < _MIN_VALUES * len(spans):
                continue
            groups = [
                group
                for group in _groups(spans, judged)
                if _SPAN_THAT_MATTERS[judged] <= spans[group].max() < (min_levels - 1) * step
            ]
            if groups:
                channels = np.sort(np.concatenate(groups))
                return tuple(channels.tolist()), int(spans[channels].max() / step) + 1
        return (), None


def _groups(spans: np.ndarray, judged: Judged) -> list[np.ndarray]:
    order = np.argsort(spans)
    if judged == "together":
        return [order]
    gaps = spans[order[1:]] >= spans[order[:-1]] * (_GAP_BETWEEN_GROUPS if judged == "in groups" else 0)
    return np.split(order, np.flatnonzero(gaps) + 1)
