"""Chooses the post-training quantization (PTQ) methods for a model, by trying each on held-out calibration samples.

The search starts from plain min/max and adds one method at a time. Each candidate is scored by its output SQNR against
the float model, and the standard error of the gain tells a real difference from noise.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from edgetpu_pipeline.data.feeds import built_feed
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.parallel import Arrays, map_runs, run_all
from edgetpu_pipeline.data.samples import Sample, Samples
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.layers import layers_of
from edgetpu_pipeline.quantize.bias_correction import correct_bias
from edgetpu_pipeline.quantize.equalization import equalize
from edgetpu_pipeline.quantize.gptq import Budget, fit_layers
from edgetpu_pipeline.quantize.lowering import lower
from edgetpu_pipeline.quantize.observers import Observations, Range, calibrate
from edgetpu_pipeline.quantize.qparams import Grids, assign_grids
from edgetpu_pipeline.quantize.ranges import (
    EVERYTHING,
    clip_flat,
    final_tensors,
    least_error_range,
    live_ranges,
    with_tamed_masks,
)
from edgetpu_pipeline.quantize.spare_channels import use_spare_channels
from edgetpu_pipeline.quantize.twin_feeds import twin_feed
from edgetpu_pipeline.quantize.weights import IntegerWeights, nearest_weights
from edgetpu_pipeline.recipe.model import Effort
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.records.quantization import MethodChoice
from edgetpu_pipeline.support import progress
from edgetpu_pipeline.support.sqnr import energy, mean_sqnr_db

FEWEST_TO_SPLIT = 10
_SHARE = 0.2
_MOST_HELD_OUT = 48

# Samples that both candidates get nearly right say little, however large the ratio of their errors.
_NOISE_FLOOR = 0.25

_STANDARD_ERRORS = 1.5
_MOST_LOSS_DB = 1.5  # Over all samples together. More means that a few are harmed badly, which is not noise.
_QUICK_FIT = Budget(samples=64, memory=512 << 20, patches_per_input=8, patch_values=2 << 20)
_THOROUGH_FIT = Budget(samples=128, memory=1024 << 20, patches_per_input=32, patch_values=8 << 20)


@dataclass(frozen=True)
class Methods:
    """With none of them, quantization is plain min/max."""

    correct_bias: bool = False
    clip_flat: bool = False
    headroom: bool = False  # For the outputs and their logits.
    stretch: float = 0.0  # How fully channels are equalized, as a power from 0 to 1.
    use_spares: bool = False
    search_ranges: bool = False
    caution: float = 1.0  # Multiplies the cost of clipping, in equalization and in the search.
    fit: Budget | None = None


@dataclass(frozen=True)
class Candidate:
    graph: Graph
    twin: Graph


@dataclass(frozen=True)
class _Calibrated:
    graph: Graph
    observed: Observations


class Candidates:
    def __init__(self, graph: Graph, tail: Graph | None, feeds: Sequence[Arrays]) -> None:
        self.observed = calibrate(graph, feeds)
        self.live = live_ranges(graph, tail, self.observed)
        self._graph, self._tail, self._feeds = graph, tail, feeds
        self._prepared = lru_cache(maxsize=2)(self._prepare)

    def make(self, methods: Methods) -> Candidate:
        calibrated = self._prepared(methods.clip_flat, methods.stretch, methods.caution, methods.use_spares)
        graph = calibrated.graph
        grids = assign_grids(graph, _ranges(calibrated, methods))
        if methods.fit:
            weights = fit_layers(graph, grids, self._feeds, methods.fit)
        else:
            weights = _rounded_weights(calibrated, grids, methods.correct_bias)
        return Candidate(lower(graph, grids, weights), graph)

    def _prepare(self, clips_flat: bool, stretch: float, caution: float, uses_spares: bool) -> _Calibrated:
        graph, observed = self._graph, self.observed
        if clips_flat:
            graph, observed = with_tamed_masks(graph, observed, self.live), clip_flat(observed, self.live)
        if stretch:
            graph, observed = equalize(graph, observed, stretch, caution)
        if clips_flat and (added := {tensor: seen for tensor, seen in observed.items() if tensor not in self.live}):
            observed |= clip_flat(added, live_ranges(graph, self._tail, observed))
        return _Calibrated(*use_spare_channels(graph, observed)) if uses_spares else _Calibrated(graph, observed)


def _ranges(calibrated: _Calibrated, methods: Methods) -> dict[Tensor, Range]:
    final, ranges = final_tensors(calibrated.graph), {}
    for tensor, seen in calibrated.observed.items():
        searches = methods.headroom if tensor in final else methods.search_ranges
        ranges[tensor] = least_error_range(seen, methods.caution, tensor not in final) if searches else seen.range
    return ranges


def _rounded_weights(calibrated: _Calibrated, grids: Grids, corrected: bool) -> dict[Operator, IntegerWeights]:
    weights = {}
    for layer in layers_of(calibrated.graph):
        nearest = nearest_weights(layer, grids)
        weights[layer.op] = correct_bias(layer, nearest, calibrated.observed[layer.input]) if corrected else nearest
    return weights


def split_holdout(samples: Samples) -> tuple[Samples, Samples]:
    """The samples to calibrate on, and those held out. With too few to spare any, both are all of them.

    Both come in a seeded random order, so that the first few of either are a fair sample of a sorted folder.
    """
    order = np.random.default_rng(0).permutation(len(samples)).tolist()
    if len(samples) < FEWEST_TO_SPLIT:
        return samples.subset(order), samples.subset(order)
    held_out = min(round(len(samples) * _SHARE), _MOST_HELD_OUT)
    return samples.subset(order[held_out:]), samples.subset(order[:held_out])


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
        return mean_sqnr_db(self.signal.sum(0), self.noise.sum(0))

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


@dataclass(frozen=True)
class Trial:
    """A change to the methods kept so far.

    A hold-out is small, so a difference within its noise decides nothing. A method that helps most models is then
    kept, and a `long_shot` is dropped. A guard against events too rare for a hold-out to show may cost `premium_db`.
    """

    name: str
    changes: dict[str, Any]
    long_shot: bool = False
    premium_db: float = 0.0

    def passes(self, gain: Gain) -> bool:
        margin = _STANDARD_ERRORS * gain.doubt
        return gain.decibels > margin if self.long_shot else gain.decibels > -margin - self.premium_db


_CHEAP = (
    Trial("bias correction", {"correct_bias": True}),
    Trial("flat clipping and headroom", {"clip_flat": True, "headroom": True}, premium_db=0.5),
    Trial("channel equalization", {"stretch": 1.0, "use_spares": True}),
    Trial("range search", {"search_ranges": True}),
)
_ALL_CHEAP = {key: value for trial in _CHEAP for key, value in trial.changes.items()}

TRIALS: dict[Effort, tuple[Trial, ...]] = {
    "fast": (Trial("bias correction, clipping, equalization and range search", _ALL_CHEAP),),
    "default": (*_CHEAP, Trial("layer fitting", {"fit": _QUICK_FIT})),
    "best": (
        *_CHEAP,
        Trial("layer fitting", {"fit": _THOROUGH_FIT}),
        Trial("gentler equalization", {"stretch": 0.7}, long_shot=True),
        Trial("narrower ranges", {"caution": 0.25}, long_shot=True),
        Trial("wider ranges", {"caution": 4.0}, long_shot=True),
    ),
}


@dataclass(frozen=True)
class _Measured:
    methods: Methods
    candidate: Candidate
    score: Score

    def choice(self, name: str, kept: bool, reason: str) -> MethodChoice:
        sqnr = Figure(value=round(self.score.sqnr_db, 2), unit="dB", provenance="cpu")
        return MethodChoice(method=name, kept=kept, reason=reason, sqnr=sqnr)


def select(
    candidates: Candidates, scorer: HoldoutScorer, effort: Effort, judged_on: str
) -> tuple[Candidate, tuple[MethodChoice, ...]]:
    """`judged_on` describes the scorer's samples, for the record."""

    def measure(methods: Methods) -> _Measured:
        candidate = candidates.make(methods)
        return _Measured(methods, candidate, scorer(candidate.graph))

    best = plain = measure(Methods())
    choices = []
    for trial in TRIALS[effort]:
        progress.announce(f"Trying {trial.name}")
        tried = measure(replace(best.methods, **trial.changes))
        gain = tried.score.gain_over(best.score)
        kept = trial.passes(gain)
        reason = _reason(gain, kept, judged_on)
        if kept and (loss := best.score.sqnr_db - tried.score.sqnr_db) > _MOST_LOSS_DB:
            kept, reason = False, f"It harms a few of {judged_on} so much that they lose {loss:.1f} dB in all."
        choices.append(tried.choice(trial.name, kept, reason))
        best = tried if kept else best
    overall = best.score.gain_over(plain.score)
    if overall.decibels <= 0:
        reason = f"No other candidate was closer to the float model on {judged_on}."
        dropped = (choice.model_copy(update={"kept": False}) for choice in choices)
        return plain.candidate, (plain.choice("min/max", True, reason), *dropped)
    reason = f"The methods kept gain {overall} over it on {judged_on}."
    return best.candidate, (plain.choice("min/max", False, reason), *choices)


def _reason(gain: Gain, kept: bool, judged_on: str) -> str:
    if not (gain.decibels or gain.doubt):
        return "It changes nothing in this model's outputs."
    if abs(gain.decibels) > _STANDARD_ERRORS * gain.doubt:
        is_premium = kept and gain.decibels < 0
        return f"{gain} on {judged_on}{', a small price for not clipping rare peaks' if is_premium else ''}."
    return f"{gain} on {judged_on}, which is within noise; it {'usually' if kept else 'seldom'} helps."
