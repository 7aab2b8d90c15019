"""Makes the int8 graph for a set of post-training quantization (PTQ) methods."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from edgetpu_pipeline.data.parallel import Arrays
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.layers import layers_of
from edgetpu_pipeline.quantize.bias_correction import correct_bias
from edgetpu_pipeline.quantize.centering import centre_channels
from edgetpu_pipeline.quantize.equalization import equalize
from edgetpu_pipeline.quantize.gptq import Budget, fit_layers
from edgetpu_pipeline.quantize.logits import HIGHEST_LOGIT, Firing, rare_logits
from edgetpu_pipeline.quantize.loss_aware import Judge, clip_by_loss
from edgetpu_pipeline.quantize.lowering import lower
from edgetpu_pipeline.quantize.observers import Observations, Range, calibrate
from edgetpu_pipeline.quantize.qparams import QParams, assign_qparams
from edgetpu_pipeline.quantize.ranges import final_tensors, least_error_range
from edgetpu_pipeline.quantize.rotation import residual_streams, rotate_streams
from edgetpu_pipeline.quantize.saturation import LiveRanges, clip_saturated, live_ranges, with_bounded_masks
from edgetpu_pipeline.quantize.spare_channels import use_spare_channels
from edgetpu_pipeline.quantize.split_weights import split_coarse_weights
from edgetpu_pipeline.quantize.weights import IntegerWeights, nearest_weights

Weights = dict[Operator, IntegerWeights]


@dataclass(frozen=True)
class Methods:
    """The PTQ methods that are switched on. With none of them, quantization is plain min/max."""

    rotate: bool = False
    correct_bias: bool = False
    clip_saturated: bool = False
    headroom: bool = False  # Lets the ranges of the outputs and their logits widen.
    centre: bool = False
    equalization: float = 0.0  # The strength of cross-layer equalization (CLE), from 0 to 1.
    use_spares: bool = False
    search_ranges: bool = False
    clipping_weight: float = 1.0  # Multiplies the cost of clipping, in equalization and in the search.
    box_ranges: bool = False
    clip_by_loss: float = 0.0  # The headroom that loss-aware clipping leaves, as a factor.
    gptq: Budget | None = None
    correct_confidence: bool = False


@dataclass(frozen=True)
class Candidate:
    """An int8 graph, and the float reference that it approximates."""

    graph: Graph
    reference: Graph


class Candidates:
    """They share one calibration. `tail` is all that follows the graph, and shows what saturates."""

    def __init__(self, graph: Graph, tail: Graph | None, feeds: Sequence[Arrays], judge: Judge | None = None) -> None:
        self.observed = calibrate(graph, feeds)
        self.live = live_ranges(graph, tail, self.observed)
        self.logits = rare_logits(graph, self.observed, self.live)
        self.streams = residual_streams(graph)
        self._graph, self._tail, self._feeds, self._judge = graph, tail, feeds, judge
        self._firing = Firing(graph, self.logits, feeds)
        self._prepared = lru_cache(maxsize=2)(self._prepare)
        self._rounded = lru_cache(maxsize=2)(self._round)

    def make(self, methods: Methods) -> Candidate:
        graph, qparams, weights = self._rounded(replace(methods, correct_confidence=False))
        if methods.correct_confidence and self.logits:
            weights = self._firing.correct_confidence(graph, lower(graph, qparams, weights), weights)
        return Candidate(lower(graph, qparams, weights), graph)

    def _round(self, methods: Methods) -> tuple[Graph, QParams, Weights]:
        graph, observed = self._prepared(
            replace(methods, correct_bias=False, search_ranges=False, box_ranges=False, clip_by_loss=0.0, gptq=None)
        )
        ranges = self._ranges(graph, observed, methods)
        if methods.clip_saturated:
            graph, ranges = split_coarse_weights(graph, observed, ranges, self.logits)
        clipped: dict[Tensor, Range] = {}
        if methods.clip_by_loss and self._judge:
            if not (clipped := clip_by_loss(graph, ranges, self._feeds, self._judge, methods.clip_by_loss)):
                return self._rounded(replace(methods, clip_by_loss=0.0))
            observed = observed | {x: observed[x].clipped(*clipped[x]) for x in clipped if x in observed}
        qparams = assign_qparams(graph, ranges | clipped)
        if methods.gptq:
            return graph, qparams, fit_layers(graph, qparams, self._feeds, methods.gptq, clipped)
        return graph, qparams, _rounded_weights(graph, observed, qparams, methods.correct_bias)

    @cached_property
    def _rotated(self) -> tuple[Graph, Observations, LiveRanges]:
        graph = rotate_streams(self._graph, self.streams)
        observed = calibrate(graph, self._feeds)
        return graph, observed, live_ranges(graph, self._tail, observed)

    def _prepare(self, methods: Methods) -> tuple[Graph, Observations]:
        graph, observed, live = self._graph, self.observed, self.live
        if methods.rotate and self.streams:
            graph, observed, live = self._rotated
        if methods.clip_saturated:
            graph, observed = with_bounded_masks(graph, observed, live), clip_saturated(observed, live)
        if methods.centre:
            graph, observed = centre_channels(graph, observed)
        if methods.equalization:
            graph, observed = equalize(graph, observed, methods.equalization, methods.clipping_weight)
        if methods.equalization and methods.clip_saturated:
            # It stretches the terms of a clamped sum past the bounds within which they matter.
            observed = clip_saturated(observed, live_ranges(graph, self._tail, observed))
        return use_spare_channels(graph, observed) if methods.use_spares else (graph, observed)

    def _ranges(self, graph: Graph, observed: Observations, methods: Methods) -> dict[Tensor, Range]:
        final, ranges = final_tensors(graph), {}
        for tensor, seen in observed.items():
            searches = methods.headroom if tensor in final else methods.search_ranges
            ranges[tensor] = (
                least_error_range(seen, methods.clipping_weight, tensor not in final) if searches else seen.range
            )
        for tensor in self.logits if methods.headroom else ():
            ranges[tensor] = ranges[tensor][0], max(ranges[tensor][1], HIGHEST_LOGIT)
        return ranges | self._firing.box_ranges(ranges) if methods.box_ranges else ranges


def _rounded_weights(graph: Graph, observed: Observations, qparams: QParams, corrected: bool) -> Weights:
    weights = {}
    for layer in layers_of(graph):
        nearest = nearest_weights(layer, qparams)
        weights[layer.op] = correct_bias(layer, nearest, observed[layer.input]) if corrected else nearest
    return weights
