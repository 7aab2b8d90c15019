"""Scores int8 candidates on held-out samples: by the loss that the accuracy gate judges, and by output SQNR.

The loss is what a user would see, but it is noisy on a few samples. So it decides where its difference is clear, and
the SQNR, which is steadier, decides the rest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edgetpu_pipeline.data.feeds import Feeds, ModelInputs
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.parallel import Arrays, run_all
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.evaluate.losses import Measure, sample_losses
from edgetpu_pipeline.evaluate.losses.base import Answers
from edgetpu_pipeline.graph import Graph, Tensor
from edgetpu_pipeline.quantize.observers import Range
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.runtime.tensors import in_source_layout
from edgetpu_pipeline.support.sqnr import energy, mean_sqnr_db

# Samples that both candidates get nearly right say little, however large the ratio of their errors.
_NOISE_FLOOR = 0.25
_STANDARD_ERRORS_OF_LOSS = 2.0
_LEAST_CHANGE_OF_LOSS = 0.1  # Of the loss itself.
_NEGLIGIBLE_POINTS = 0.005


@dataclass(frozen=True)
class Gain:
    """How much less noise one candidate has than another on the same samples, with its standard error."""

    decibels: float
    standard_error: float

    def __str__(self) -> str:
        return f"{self.decibels:+.1f} ± {self.standard_error:.1f} dB"


@dataclass(frozen=True)
class LossChange:
    """How many points more one candidate loses than another, which loses `before`, on the same samples."""

    points: float
    standard_error: float
    before: float

    @property
    def is_clear(self) -> bool:
        noise = _STANDARD_ERRORS_OF_LOSS * self.standard_error
        return abs(self.points) > max(noise, _LEAST_CHANGE_OF_LOSS * self.before, _NEGLIGIBLE_POINTS)

    def __str__(self) -> str:
        verb = "raises" if self.points > 0 else "lowers"
        return f"{verb} the estimated loss by {abs(self.points):.2f} ± {self.standard_error:.2f} points"


@dataclass(frozen=True)
class Score:
    """Each array has a row for each sample. Energies have a column for each output, and `losses` for each measure."""

    signal: np.ndarray
    noise: np.ndarray
    losses: np.ndarray = field(default_factory=lambda: np.zeros((1, 0)))

    @classmethod
    def of(cls, wanted: Sequence[Answers], given: Sequence[Answers], limits: Sequence[Range]) -> "Score":
        """Outputs are compared within `limits`: an error does not count where what follows saturates."""
        signal, noise = [], []
        for own, ours in zip(wanted, given, strict=True):
            visible = list(map(_visible, own, limits))
            signal.append(list(map(_energy, visible)))
            noise.append(list(map(_noise, visible, map(_visible, ours, limits))))
        return cls(np.array(signal), np.array(noise))

    @property
    def sqnr_db(self) -> float:
        """Every output counts the same."""
        return mean_sqnr_db(self.signal.sum(0), self.noise.sum(0))

    @property
    def sqnr(self) -> Figure:
        return Figure(value=round(self.sqnr_db, 2), unit="dB", provenance="cpu")

    @property
    def loss(self) -> Figure | None:
        """That of the worst output, as the gate takes it."""
        if not self.losses.size:
            return None
        return Figure(value=round(float(self.losses.mean(0).max()), 3), unit="points", provenance="cpu")

    def gain_over(self, other: "Score") -> Gain:
        floor = _NOISE_FLOOR * np.minimum(self.noise.mean(0), other.noise.mean(0)) + 1e-12 * self.signal.mean(0) + 1e-99
        return Gain(*_mean_and_error(10 * np.log10((other.noise + floor) / (self.noise + floor)).mean(1)))

    def loss_change_from(self, other: "Score") -> LossChange:
        before = other.losses.sum(1)
        return LossChange(*_mean_and_error(self.losses.sum(1) - before), float(before.mean()))


def _mean_and_error(values: np.ndarray) -> tuple[float, float]:
    return float(values.mean()), float(values.std() / math.sqrt(max(len(values) - 1, 1)))


def _visible(values: np.ndarray, limits: Range) -> np.ndarray:
    return np.nan_to_num(np.clip(values, *limits), posinf=0, neginf=0) if values.dtype.kind == "f" else values


def _energy(values: np.ndarray) -> float:
    """Indices and booleans have no size: each counts as 1, and is right or wrong."""
    return energy(values) if values.dtype.kind == "f" else values.size


def _noise(reference: np.ndarray, values: np.ndarray) -> float:
    return _energy(values - reference) if values.dtype.kind == "f" else int((values != reference).sum())


@dataclass(frozen=True)
class Ending:
    """What turns the body's outputs into the source's. `transposed` outputs are NHWC where the source's are NCHW."""

    tail: Graph | None = None
    transposed: Sequence[int] = ()

    def __call__(self, results: Sequence[Arrays]) -> list[Answers]:
        final = run_all(self.tail, results) if self.tail else results
        return [in_source_layout(outputs, self.transposed) for outputs in final]


class HoldoutScorer:
    """Compares int8 bodies with the float body `reference`. Without `measures`, only the SQNR is taken."""

    def __init__(
        self,
        reference: Graph,
        inputs: Sequence[InputSpec],
        samples: Sequence[Sample],
        limits: Sequence[Range],
        ending: Ending,
        measures: Sequence[Measure] = (),
    ) -> None:
        self._inputs, self._samples, self._ending, self._measures = inputs, list(samples), ending, measures
        self._limits = limits
        self._results = float_results(reference, inputs, self._samples)
        self._answers = ending(self._results) if measures else []

    def __call__(self, graph: Graph) -> Score:
        results = self._run(graph)
        score = Score.of(self._results, results, self._limits)
        if not self._measures:
            return score
        return replace(score, losses=sample_losses(self._measures, self._answers, self._ending(results)))

    def losses(self, graph: Graph, ending: Ending) -> np.ndarray:
        """The mean of each measure, for a body that may end elsewhere than the reference."""
        return sample_losses(self._measures, self._answers, ending(self._run(graph))).mean(0)

    def _run(self, graph: Graph) -> list[Arrays]:
        feeds = Feeds(self._samples, ModelInputs(self._inputs, graph.inputs, takes_pixels=True))
        return [tuple(map(Tensor.real, graph.outputs, outputs)) for outputs in run_all(graph, feeds)]


def float_results(reference: Graph, inputs: Sequence[InputSpec], samples: Sequence[Sample]) -> list[Arrays]:
    return run_all(reference, Feeds(samples, ModelInputs.float_reference(inputs, reference.inputs)))
