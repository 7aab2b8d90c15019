"""Makes the int8 graph that a set of methods gives. Candidates share the work that they have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.layers import layers_of
from edgetpu_pipeline.quantize.bias_correction import correct_bias
from edgetpu_pipeline.quantize.equalization import equalize
from edgetpu_pipeline.quantize.flat import clip_flat, live_ranges, with_tamed_masks
from edgetpu_pipeline.quantize.gptq import Budget, fit_layers
from edgetpu_pipeline.quantize.lowering import lower
from edgetpu_pipeline.quantize.observers import Observations, Range, calibrate
from edgetpu_pipeline.quantize.qparams import Grids, assign_grids
from edgetpu_pipeline.quantize.range_search import final_tensors, least_error_range
from edgetpu_pipeline.quantize.spare_channels import use_spare_channels
from edgetpu_pipeline.quantize.weights import IntegerWeights, nearest_weights
from edgetpu_pipeline.quantize.workers import Arrays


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
