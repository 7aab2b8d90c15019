"""Post-training quantization (PTQ): turns a float graph into an int8 graph, given calibration samples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgetpu_pipeline.data.feeds import Feeds, ModelInputs
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.samples import Sample, Samples
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.graph.kernels import UnsupportedOperatorError, check_supported
from edgetpu_pipeline.graph.layers import layers_of
from edgetpu_pipeline.quantize.candidates import Candidate, Candidates, Methods
from edgetpu_pipeline.quantize.float_head import float_head
from edgetpu_pipeline.quantize.objective import Objective, OutputUse, objective_for
from edgetpu_pipeline.quantize.observers import Observations, calibrate, check_constants
from edgetpu_pipeline.quantize.outliers import Stretches, may_be_rejected, outlier_notice
from edgetpu_pipeline.quantize.saturation import EVERYTHING
from edgetpu_pipeline.quantize.scoring import HoldoutScorer
from edgetpu_pipeline.quantize.search import ALL_CHEAP, select, split_holdout, without_gptq
from edgetpu_pipeline.recipe.model import Effort
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.quantization import MethodChoice
from edgetpu_pipeline.records.rewrites import AppliedRewrite

__all__ = ["Quantized", "UnsupportedOperatorError", "quantize_graph"]

_FEWEST_PROBED = 20  # Samples whose float outputs tell what kind each output is.
_MOST_OUTLIERS_SCORED = 16


@dataclass(frozen=True)
class Quantized:
    """`graph` approximates `float_reference`. Their activations match by name, channel for channel."""

    graph: Graph
    float_reference: Graph
    choices: tuple[MethodChoice, ...] = ()
    notices: tuple[Notice, ...] = ()
    logits: frozenset[int] = frozenset()  # The positions of the final outputs that a sigmoid was taken to follow.
    longer_tail: Graph | None = None  # Replaces the tail, if the last layers were moved into it.
    applied: tuple[AppliedRewrite, ...] = ()


def quantize_graph(
    body: Graph,
    tail: Graph | None,
    inputs: Sequence[InputSpec],
    samples: Samples,
    effort: Effort = "default",
    use: OutputUse | None = None,
) -> Quantized:
    """`body` has been through `fold_normalization`. `tail` reads its outputs in float.

    Without `use`, the outputs are plain values: only their SQNR counts, and no sample is rejected.
    """
    graph, (calibration, held_out) = _checked(body), split_holdout(samples)
    probed = [*held_out, *calibration[: max(_FEWEST_PROBED - len(held_out), 0)]]
    objective = objective_for(graph, tail, inputs, probed, use)
    search = _Search(graph, inputs, objective, calibration, held_out)
    if objective.measures:
        search = _without_outliers(search, calibration, held_out)
    return search.result(effort)


def quantize_on(
    body: Graph,
    inputs: Sequence[InputSpec],
    calibration: Sequence[Sample],
    held_out: Sequence[Sample],
    *,
    effort: Effort,
) -> Quantized:
    """For a part of a model, and for samples that `split_holdout` has split already."""
    return _Search(_checked(body), inputs, Objective(), calibration, held_out).result(effort)


def _checked(body: Graph) -> Graph:
    graph = body.with_unique_names()
    check_supported(graph)
    check_constants(graph)
    return graph


class _Search:
    """A graph that is calibrated on some samples, to be scored on others."""

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[InputSpec],
        objective: Objective,
        calibration: Sequence[Sample],
        held_out: Sequence[Sample],
    ) -> None:
        self.graph, self.inputs, self.objective = graph, inputs, objective
        self.candidates = Candidates(graph, objective.tail_with_sigmoids, self.feeds(calibration), objective.judge)
        self.notices = objective.notices
        self._held_out, self._is_split = held_out, len(calibration) > len(held_out)
        self._limits = [self.candidates.live.get(tensor, EVERYTHING) for tensor in graph.outputs]

    def feeds(self, samples: Sequence[Sample]) -> Feeds:
        return Feeds(samples, ModelInputs.float_reference(self.inputs, self.graph.inputs))

    def scorer(self, samples: Sequence[Sample]) -> HoldoutScorer:
        ending, measures = self.objective.ending, self.objective.measures
        return HoldoutScorer(self.graph, self.inputs, samples, self._limits, ending, measures)

    def quick_candidate(self) -> Candidate:
        return self.candidates.make(Methods(**ALL_CHEAP))

    def result(self, effort: Effort) -> Quantized:
        judged_on = "the calibration samples, too few to hold any out"
        if self._is_split:
            judged_on = f"{len(self._held_out)} held-out samples"
        scorer = self.scorer(self._held_out)
        methods, chosen, choices = select(self.candidates, scorer, effort, self.objective, judged_on)
        notices = (*self.notices, *_dead_layer_notices(self.graph, self.candidates.observed))
        logits, limit = self.objective.logits, self.objective.most_loss
        loss = next((choice.loss for choice in reversed(choices) if choice.kept), None)
        head = float_head(chosen, self.objective, scorer, limit) if limit and loss and loss.value > limit else None
        if not (head and limit):
            return Quantized(chosen.graph.with_unique_names(), chosen.reference, choices, notices, logits)
        if methods.gptq:  # It may have been kept for the sake of the head, at a cost to other outputs.
            other = float_head(self.candidates.make(replace(methods, gptq=None)), self.objective, scorer, limit)
            if other and other.worst_loss < head.worst_loss:
                head, choices = other, without_gptq(choices, "With the head in float, less is lost without it.")
        body, notices = head.candidate, (*notices, head.notice)
        return Quantized(body.graph, body.reference, choices, notices, logits, head.tail, (head.applied,))


def _without_outliers(search: _Search, calibration: Samples, held_out: Samples) -> _Search:
    """Outliers may be the very events that the model is for. They go only if that lowers the loss, theirs included."""
    observed, parts = search.candidates.observed, (calibration, held_out)
    if not observed:
        return search
    stretches = Stretches(search.graph, observed, search.candidates.live)
    factors = [stretches.of(observed)]
    if not may_be_rejected(factors[0]):
        return search
    factors.append(stretches.of(calibrate(search.graph, search.feeds(held_out))))
    usual = [part.subset(np.flatnonzero(each == 0)) for part, each in zip(parts, factors, strict=True)]
    if len(usual[1]) < 2:
        return search
    found = {
        part.entries[at].name: (each[at], part, at)
        for part, each in zip(parts, factors, strict=True)
        for at in np.flatnonzero(each).tolist()
    }
    worst_first = sorted(found.values(), key=lambda outlier: -outlier[0])
    outliers = [part[at] for _, part, at in worst_first[:_MOST_OUTLIERS_SCORED]]
    cleaned = _Search(search.graph, search.inputs, search.objective, *usual)
    share = np.count_nonzero(factors[0]) / len(calibration)
    weights = np.repeat([(1 - share) / len(usual[1]), share / len(outliers)], [len(usual[1]), len(outliers)])
    scorer = search.scorer([*usual[1], *outliers])
    before, after = (weights @ scorer(each.quick_candidate().graph).losses.sum(1) for each in (search, cleaned))
    chosen = cleaned if after < before else search
    names = sorted(found, key=lambda name: -found[name][0])
    chosen.notices += (outlier_notice(names, worst_first[0][0], rejected=chosen is cleaned),)
    return chosen


def _dead_layer_notices(graph: Graph, observed: Observations) -> tuple[Notice, ...]:
    """Names the first layer whose output is constant though its input varies."""
    for layer in layers_of(graph):
        if observed[layer.input].varies and not observed[layer.op.output].varies:
            message = f"The layer {layer.op.origin} gives the same values on every calibration sample."
            remedy = "Check that the model is trained, and that the mean and std are those of its training."
            return (Notice(code="dead_layer", message=message, remedy=remedy),)
    return ()
