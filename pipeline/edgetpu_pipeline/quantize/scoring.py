"""Measures candidates against the float model on held-out samples, and tells a real difference from noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgetpu_pipeline.data.feeds import built_feed
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.evaluate.fidelity import energy, sqnr_db
from edgetpu_pipeline.graph import Graph, Tensor
from edgetpu_pipeline.quantize.flat import EVERYTHING
from edgetpu_pipeline.quantize.observers import Range
from edgetpu_pipeline.quantize.twin_feeds import twin_feed
from edgetpu_pipeline.quantize.workers import Arrays, map_runs, run_all

# Samples that both candidates get nearly right say little, however large the ratio of their errors.
_NOISE_FLOOR = 0.25


@dataclass(frozen=True)
class Gain:
    """How much less noise one candidate has than another on the same samples, with its standard error."""

    decibels: float
    doubt: float

    def __str__(self) -> str:
        return f"{self.decibels:+.1f} ± {self.doubt:.1f} dB"


@dataclass(frozen=True)
class Score:
    """Energies, with a row for each sample and a column for each output. Every output counts the same."""

    signal: np.ndarray
    noise: np.ndarray

    @property
    def sqnr_db(self) -> float:
        return float(np.mean(list(map(sqnr_db, self.signal.sum(0), self.noise.sum(0)))))

    def gain_over(self, other: "Score") -> Gain:
        floor = _NOISE_FLOOR * np.minimum(self.noise.mean(0), other.noise.mean(0)) + 1e-12 * self.signal.mean(0) + 1e-99
        gains = 10 * np.log10((other.noise + floor) / (self.noise + floor)).mean(1)
        return Gain(float(gains.mean()), float(gains.std() / math.sqrt(max(len(gains) - 1, 1))))


class HoldoutScorer:
    """Outputs are compared within `live`: an error where the tail is flat is no error."""

    def __init__(
        self, twin: Graph, inputs: Sequence[InputSpec], samples: Sequence[Sample], live: Mapping[Tensor, Range]
    ) -> None:
        self._inputs, self._samples = inputs, list(samples)
        self._limits = [live.get(tensor, EVERYTHING) for tensor in twin.outputs]
        feeds = [twin_feed(sample, inputs, twin.inputs) for sample in self._samples]
        self._reference = [tuple(map(_visible, outputs, self._limits)) for outputs in run_all(twin, feeds)]
        self._signal = np.array([list(map(_energy, outputs)) for outputs in self._reference])

    def __call__(self, graph: Graph) -> Score:
        def noises(index: int, _feed: Arrays, outputs: Arrays) -> list[float]:
            seen = map(_visible, map(Tensor.real, graph.outputs, outputs), self._limits)
            return list(map(_noise, self._reference[index], seen))

        feeds = [built_feed(sample, self._inputs, graph.inputs) for sample in self._samples]
        return Score(self._signal, np.array(list(map_runs(graph, feeds, noises))))


def _visible(values: np.ndarray, limits: Range) -> np.ndarray:
    return np.nan_to_num(np.clip(values, *limits), posinf=0, neginf=0) if values.dtype.kind == "f" else values


def _energy(values: np.ndarray) -> float:
    """Indices and booleans have no size: each counts as 1, and is right or wrong."""
    return energy(values) if values.dtype.kind == "f" else values.size


def _noise(reference: np.ndarray, values: np.ndarray) -> float:
    return _energy(values - reference) if values.dtype.kind == "f" else int((values != reference).sum())
