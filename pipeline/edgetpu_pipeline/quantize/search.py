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

from edgetpu_pipeline.data.feeds import Feeds, ModelInputs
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
from edgetpu_pipeline.quantize.qparams import QParams, assign_qparams
from edgetpu_pipeline.quantize.ranges import (
    EVERYTHING,
    clip_saturated,
    final_tensors,
    least_error_range,
    live_ranges,
    with_bounded_masks,
)
from edgetpu_pipeline.quantize.spare_channels import use_spare_channels
from edgetpu_pipeline.quantize.weights import IntegerWeights, nearest_weights
from edgetpu_pipeline.recipe.model import Effort
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.records.quantization import MethodChoice
from edgetpu_pipeline.support import progress
from edgetpu_pipeline.support.sqnr import energy, mean_sqnr_db

_FEWEST_TO_SPLIT = 10
_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 48

# Samples that both candidates get nearly right say little, however large the ratio of their errors.
_NOISE_FLOOR = 0.25

_STANDARD_ERRORS = 1.5
_MOST_LOSS_DB = 1.5  # Over all samples together. A larger loss means that a few samples are badly harmed.
_QUICK_FIT = Budget(samples=64, memory=512 << 20, patches_per_input=8, patch_values=2 << 20)
_THOROUGH_FIT = Budget(samples=128, memory=1024 << 20, patches_per_input=32, patch_values=8 << 20)


@dataclass(frozen=True)
class Methods:
    """The PTQ methods that are switched on. With none of them, quantization is plain min/max."""

    correct_bias: bool = False
    clip_saturated: bool = False
    headroom: bool = False  # Lets the ranges of the outputs and their logits widen.
    equalization: float = 0.0  # The strength of cross-layer equalization (CLE), from 0 to 1.
    use_spares: bool = False
    search_ranges: bool = False
    clipping_weight: float = 1.0  # Multiplies the cost of clipping, in equalization and in the search.
    gptq: Budget | None = None


@dataclass(frozen=True)
class Candidate:
    """An int8 graph, and the float reference that it approximates."""

    graph: Graph
    reference: Graph


class Candidates:
    """Makes the int8 graph for a set of methods. Calibration runs once for all of them."""

    def __init__(self, graph: Graph, tail: Graph | None, feeds: Sequence[Arrays]) -> None:
        self.observed = calibrate(graph, feeds)
        self.live = live_ranges(graph, tail, self.observed)
        self._graph, self._tail, self._feeds = graph, tail, feeds
        self._prepared = lru_cache(maxsize=2)(self._prepare)

    def make(self, methods: Methods) -> Candidate:
        graph, observed = self._prepared(
            methods.clip_saturated, methods.equalization, methods.clipping_weight, methods.use_spares
        )
        qparams = assign_qparams(graph, _ranges(graph, observed, methods))
        if methods.gptq:
            weights = fit_layers(graph, qparams, self._feeds, methods.gptq)
        else:
            weights = _rounded_weights(graph, observed, qparams, methods.correct_bias)
        return Candidate(lower(graph, qparams, weights), graph)

    def _prepare(
        self, clips: bool, equalization: float, clipping_weight: float, uses_spares: bool
    ) -> tuple[Graph, Observations]:
        graph, observed = self._graph, self.observed
        if clips:
            graph, observed = with_bounded_masks(graph, observed, self.live), clip_saturated(observed, self.live)
        if equalization:
            graph, observed = equalize(graph, observed, equalization, clipping_weight)
        if clips and (added := {tensor: seen for tensor, seen in observed.items() if tensor not in self.live}):
            observed |= clip_saturated(added, live_ranges(graph, self._tail, observed))
        return use_spare_channels(graph, observed) if uses_spares else (graph, observed)


def _ranges(graph: Graph, observed: Observations, methods: Methods) -> dict[Tensor, Range]:
    final, ranges = final_tensors(graph), {}
    for tensor, seen in observed.items():
        searches = methods.headroom if tensor in final else methods.search_ranges
        ranges[tensor] = (
            least_error_range(seen, methods.clipping_weight, tensor not in final) if searches else seen.range
        )
    return ranges


def _rounded_weights(
    graph: Graph, observed: Observations, qparams: QParams, corrected: bool
) -> dict[Operator, IntegerWeights]:
    weights = {}
    for layer in layers_of(graph):
        nearest = nearest_weights(layer, qparams)
        weights[layer.op] = correct_bias(layer, nearest, observed[layer.input]) if corrected else nearest
    return weights


def split_holdout(samples: Samples) -> tuple[Samples, Samples]:
    """The samples to calibrate on, and those held out. With too few to spare any, both are all of them.

    Both come in a seeded random order, so that the first few of either are a fair sample of a sorted folder.
    """
    order = np.random.default_rng(0).permutation(len(samples)).tolist()
    if len(samples) < _FEWEST_TO_SPLIT:
        return samples.subset(order), samples.subset(order)
    held_out = min(round(len(samples) * _HELD_OUT_SHARE), _MOST_HELD_OUT)
    return samples.subset(order[held_out:]), samples.subset(order[:held_out])


@dataclass(frozen=True)
class Gain:
    """How much less noise one candidate has than another on the same samples, with its standard error."""

    decibels: float
    standard_error: float

    def __str__(self) -> str:
        return f"{self.decibels:+.1f} ± {self.standard_error:.1f} dB"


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
    """Outputs are compared within `live`: an error does not count where the tail saturates."""

    def __init__(
        self, reference: Graph, inputs: Sequence[InputSpec], samples: Sequence[Sample], live: Mapping[Tensor, Range]
    ) -> None:
        self._inputs, self._samples = inputs, list(samples)
        self._limits = [live.get(tensor, EVERYTHING) for tensor in reference.outputs]
        feeds = Feeds(self._samples, ModelInputs.float_reference(inputs, reference.inputs))
        self._reference = [tuple(map(_visible, outputs, self._limits)) for outputs in run_all(reference, feeds)]
        self._signal = np.array([list(map(_energy, outputs)) for outputs in self._reference])

    def __call__(self, graph: Graph) -> Score:
        def noises(index: int, _feed: Arrays, outputs: Arrays) -> list[float]:
            seen = map(_visible, map(Tensor.real, graph.outputs, outputs), self._limits)
            return list(map(_noise, self._reference[index], seen))

        feeds = Feeds(self._samples, ModelInputs(self._inputs, graph.inputs, takes_pixels=True))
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

    Few samples are held out, so a difference within their noise decides nothing. A method that helps most models is
    then kept, and one that `needs_proof` is dropped. A guard against events too rare to show in those samples may
    cost `allowed_loss_db`. `name` is stored in report.json.
    """

    name: str
    changes: dict[str, Any]
    needs_proof: bool = False
    allowed_loss_db: float = 0.0

    def passes(self, gain: Gain) -> bool:
        margin = _STANDARD_ERRORS * gain.standard_error
        return gain.decibels > margin if self.needs_proof else gain.decibels > -margin - self.allowed_loss_db


_CHEAP = (
    Trial("bias correction", {"correct_bias": True}),
    Trial("flat clipping and headroom", {"clip_saturated": True, "headroom": True}, allowed_loss_db=0.5),
    Trial("channel equalization", {"equalization": 1.0, "use_spares": True}),
    Trial("range search", {"search_ranges": True}),
)
_FULL_NAMES = {
    "flat clipping and headroom": "clipping of saturated ranges, with headroom for the outputs",
    "channel equalization": "cross-layer equalization (CLE)",
    "layer fitting": "layer-wise reconstruction (GPTQ)",
}
_ALL_CHEAP = {key: value for trial in _CHEAP for key, value in trial.changes.items()}

TRIALS: dict[Effort, tuple[Trial, ...]] = {
    "fast": (Trial("bias correction, clipping, equalization and range search", _ALL_CHEAP),),
    "default": (*_CHEAP, Trial("layer fitting", {"gptq": _QUICK_FIT})),
    "best": (
        *_CHEAP,
        Trial("layer fitting", {"gptq": _THOROUGH_FIT}),
        Trial("gentler equalization", {"equalization": 0.7}, needs_proof=True),
        Trial("narrower ranges", {"clipping_weight": 0.25}, needs_proof=True),
        Trial("wider ranges", {"clipping_weight": 4.0}, needs_proof=True),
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
        progress.announce(f"Trying {_FULL_NAMES.get(trial.name, trial.name)}")
        tried = measure(replace(best.methods, **trial.changes))
        gain = tried.score.gain_over(best.score)
        kept = trial.passes(gain)
        reason = _reason(gain, kept, judged_on)
        if kept and (loss := best.score.sqnr_db - tried.score.sqnr_db) > _MOST_LOSS_DB:
            kept, reason = False, f"It lowers the total SQNR by {loss:.1f} dB, by harming a few of {judged_on}."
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
    if not (gain.decibels or gain.standard_error):
        return "It changes nothing in this model's outputs."
    if abs(gain.decibels) > _STANDARD_ERRORS * gain.standard_error:
        is_guard = kept and gain.decibels < 0
        return f"{gain} on {judged_on}{', a small price for not clipping rare peaks' if is_guard else ''}."
    return f"{gain} on {judged_on}, which is within noise; it {'usually' if kept else 'seldom'} helps."
