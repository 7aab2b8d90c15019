"""Compares each output with the reference's, whatever the task: SQNR, agreement, collapse and too few levels."""

import math
from typing import Literal

import numpy as np

from edgetpu_pipeline.data.heads import Head
from edgetpu_pipeline.records.accuracy import OutputFidelity
from edgetpu_pipeline.records.base import Figure, Provenance, Task
from edgetpu_pipeline.runtime.decisions import class_scores, decide
from edgetpu_pipeline.support.sqnr import energies, sqnr_db

_MAX_LEVELS = 256
_LEVEL_PROBES = 50_000
_VALUE_TOLERANCE = 0.1

_NOISE_SHARE = 1e-4  # Relative to an output's magnitude. An untrained network varies by less.
_PROBABILITY_NOISE = 2 / 256  # Probabilities have a fixed scale, and a change of 2 LSB is noise.
_CLEAR_MARGIN = 0.1
_MIN_LOST_SHARE, _MIN_LOST = 0.01, 3

# Scores that compete for one decision are judged together. Each of a regression's values matters alone.
Judged = Literal["together", "in groups", "alone"]

_GAP_BETWEEN_GROUPS = 16
_SPAN_THAT_MATTERS = {"together": 0.1, "in groups": 0.1, "alone": 1e-3}
_MIN_VALUES = 8  # Fewer do not show a channel's range.


class OutputWatch:
    """Accumulates one output's fidelity. `chooses` says that it picks a class, and `scale` is its int8 scale."""

    def __init__(self, head: Head, chooses: bool, scale: float | None) -> None:
        self._head, self._chooses, self._scale = head, chooses, scale
        self.index = head.index
        self._signal = self._noise = self._agreeing = self._compared = 0.0
        self._levels = np.empty(0)
        self._collapse, self._ranges = CollapseWatch(head), ChannelRanges()

    def add(self, reference: np.ndarray, built: np.ndarray) -> float:
        """Returns this sample's own SQNR."""
        wanted = reference.astype(np.float64).ravel()
        error = built.ravel() - wanted
        signal, noise = energies(reference, built)
        self._signal += signal
        self._noise += noise
        if self._chooses:
            chosen, chosen_by_reference = decide(built, self._head), decide(reference, self._head)
            agreeing = np.asarray(chosen == chosen_by_reference)
            self._collapse.add_decisions(reference, chosen_by_reference, chosen)
        else:
            typical = math.sqrt(signal / wanted.size)
            agreeing = np.abs(error) <= _VALUE_TOLERANCE * np.maximum(np.abs(wanted), typical)
        self._agreeing += np.count_nonzero(agreeing)
        self._compared += agreeing.size
        if len(self._levels) < _MAX_LEVELS:
            self._levels = np.union1d(self._levels, built.ravel()[:: built.size // _LEVEL_PROBES | 1])
        self._collapse.add_values(reference, built)
        if self._scale:
            self._ranges.add(reference)
        return sqnr_db(signal, noise)

    @property
    def may_collapse(self) -> bool:
        """False once the built model has shown that it varies."""
        return not self._collapse.varies or (self._chooses and not self._collapse.chooses_several)

    def has_collapsed(self, task: str) -> bool:
        is_box_count = task == Task.DETECTION and self._head.form != "map" and self._compared == self._collapse.samples
        return self._collapse.collapsed and not is_box_count

    def result(self, task: str, min_levels: int, provenance: Provenance) -> OutputFidelity:
        rivals = self._chooses and (task != Task.OTHER or self._head.gives_classes)
        judged: Judged = "together" if rivals else "alone" if task == Task.REGRESSION else "in groups"
        starved, levels = self._ranges.starved(self._scale, min_levels, judged) if self._scale else ((), None)
        return OutputFidelity(
            name=self._head.name,
            sqnr=Figure(value=sqnr_db(self._signal, self._noise), unit="dB", provenance=provenance),
            agreement=Figure(value=100 * self._agreeing / max(self._compared, 1), unit="%", provenance=provenance),
            agreement_of="decisions" if self._chooses else "values",
            levels=min(len(self._levels), _MAX_LEVELS),
            collapsed=self.has_collapsed(task),
            starved_channels=starved,
            starved_levels=levels,
        )


class CollapseWatch:
    """Detects a collapse: the reference's output varies, and the built model's does not.

    It may give the same values on every input, or values that vary but always choose the same class.
    """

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


class ChannelRanges:
    """Finds output channels that are left with few int8 levels, because they share a scale with much wider ones.

    Counting the levels that a channel uses would flag a rare class, which stays at zero in a healthy model. So each
    channel's range in the reference is divided by our scale, and channels of similar range are judged by the widest of
    them. Scores beside boxes in pixels form a group of their own, and are flagged. A rare class is grouped with the
    common ones, or varies too little to matter. Channels may lie along the last axis or the second.
    """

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

    def starved(self, scale: float, min_levels: int, judged: Judged) -> tuple[tuple[int, ...], int | None]:
        """The starved channels, and the levels that the widest of them has."""
        for low, high in sorted(self._ends.values(), key=lambda ends: len(ends[0])):
            spans = high - low
            if self._values < _MIN_VALUES * len(spans):
                continue
            groups = [
                group
                for group in _groups(spans, judged)
                if _SPAN_THAT_MATTERS[judged] <= spans[group].max() < (min_levels - 1) * scale
            ]
            if groups:
                channels = np.sort(np.concatenate(groups))
                return tuple(channels.tolist()), int(spans[channels].max() / scale) + 1
        return (), None


def _groups(spans: np.ndarray, judged: Judged) -> list[np.ndarray]:
    order = np.argsort(spans)
    if judged == "together":
        return [order]
    gaps = spans[order[1:]] >= spans[order[:-1]] * (_GAP_BETWEEN_GROUPS if judged == "in groups" else 0)
    return np.split(order, np.flatnonzero(gaps) + 1)
