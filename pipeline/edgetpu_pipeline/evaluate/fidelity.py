"""How close an output stays to the reference's, whatever the task."""

import math

import numpy as np

from edgetpu_pipeline.data.heads import Head
from edgetpu_pipeline.evaluate.collapse import CollapseWatch
from edgetpu_pipeline.evaluate.decisions import decide
from edgetpu_pipeline.evaluate.starvation import ChannelRanges, Judged
from edgetpu_pipeline.records.accuracy import OutputFidelity
from edgetpu_pipeline.records.base import Figure, Provenance

MAX_SQNR_DB = 100.0

_MAX_LEVELS = 256
_LEVEL_PROBES = 50_000
_VALUE_TOLERANCE = 0.1


def energy(values: np.ndarray) -> float:
    return float(np.square(values, dtype=np.float64).sum())


def sqnr_db(signal_energy: float, noise_energy: float) -> float:
    """The ratio in decibels, kept within ±100 so that it is always a finite number."""
    if noise_energy == 0:
        return MAX_SQNR_DB
    ratio = float(signal_energy) / float(noise_energy)
    if not ratio > 0:  # No signal, or noise that is not a number.
        return -MAX_SQNR_DB
    return max(-MAX_SQNR_DB, min(MAX_SQNR_DB, 10 * math.log10(ratio)))


class OutputWatch:
    """Follows one output through the samples. `chooses` says that it picks a class, and `step` is the built model's."""

    def __init__(self, head: Head, chooses: bool, step: float | None) -> None:
        self._head, self._chooses, self._step = head, chooses, step
        self._signal = self._noise = self._agreeing = self._compared = 0.0
        self._levels = np.empty(0)
        self._collapse, self._ranges = CollapseWatch(head), ChannelRanges()

    def add(self, reference: np.ndarray, built: np.ndarray) -> float:
        """Returns this sample's own SQNR."""
        wanted = reference.astype(np.float64).ravel()
        error = built.ravel() - wanted
        signal, noise = float(np.square(wanted).sum()), float(np.square(error).sum())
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
        if self._step:
            self._ranges.add(reference)
        return sqnr_db(signal, noise)

    @property
    def may_collapse(self) -> bool:
        """False once the built model has shown that it varies."""
        return not self._collapse.varies or (self._chooses and not self._collapse.chooses_several)

    def has_collapsed(self, task: str) -> bool:
        is_box_count = task == "detection" and self._head.form != "map" and self._compared == self._collapse.samples
        return self._collapse.collapsed and not is_box_count

    def result(self, task: str, min_levels: int, provenance: Provenance) -> OutputFidelity:
        rivals = self._chooses and (task != "other" or self._head.gives_classes)
        judged: Judged = "together" if rivals else "alone" if task == "regression" else "in groups"
        starved, levels = self._ranges.starved(self._step, min_levels, judged) if self._step else ((), None)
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
