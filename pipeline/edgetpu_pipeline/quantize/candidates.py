"""Makes the int8 graph that a set of methods gives. Candidates share the work that they have in common."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.quantize.bias_correction import correct_bias
from edgetpu_pipeline.quantize.calibration import Observations, Range, calibrate
from edgetpu_pipeline.quantize.equalization import equalize
from edgetpu_pipeline.quantize.fitting import Budget, fit_layers
from edgetpu_pipeline.quantize.flat import clip_flat, live_ranges
from edgetpu_pipeline.quantize.grids import Grids, assign_grids
from edgetpu_pipeline.quantize.layers import layers_of
from edgetpu_pipeline.quantize.lowering import lower
from edgetpu_pipeline.quantize.range_search import final_tensors, least_error_range
from edgetpu_pipeline.quantize.weights import IntegerWeights, nearest_weights
from edgetpu_pipeline.quantize.workers import Arrays


@dataclass(frozen=True)
class Methods:
    """With none of them, quantization is plain min/max."""

    correct_bias: bool = False
    clip_flat: bool = False
    stretch: float = 0.0  # How fully channels are equalized, as a power from 0 to 1.
    clipping_cost: float | None = None  # Ranges are searched, with a clipping error weighed so against a rounding one.
    fit: Budget | None = None


@dataclass(frozen=True)
class Candidate:
    graph: Graph
    twin: Graph


@dataclass(frozen=True)
class _Calibrated:
    graph: Graph
    observed: Observations
    live: dict[Tensor, Range]


class Candidates:
    def __init__(self, graph: Graph, tail: Graph | None, feeds: Sequence[Arrays]) -> None:
        self._tail, self._feeds = tail, feeds
        observed = calibrate(graph, feeds)
        self.live = live_ranges(graph, tail, observed)
        self._plain = _Calibrated(graph, observed, {})
        self._latest: tuple[tuple[bool, float], _Calibrated] = ((False, 0.0), self._plain)

    def make(self, methods: Methods) -> Candidate:
        calibrated = self._calibrated(methods)
        graph = calibrated.graph
        grids = assign_grids(graph, _ranges(calibrated, methods.clipping_cost))
        if methods.fit:
            weights = fit_layers(graph, grids, self._feeds, methods.fit)
        else:
            weights = _rounded_weights(calibrated, grids, methods.correct_bias)
        return Candidate(lower(graph, grids, weights), graph)

    def _calibrated(self, methods: Methods) -> _Calibrated:
        if self._latest[0] != (key := (methods.clip_flat, methods.stretch)):
            graph, observed, live = self._plain.graph, self._plain.observed, self.live if methods.clip_flat else {}
            observed = clip_flat(observed, live)
            if methods.stretch:
                graph, observed = equalize(graph, observed, methods.stretch)
            if methods.clip_flat and len(graph.operators) > len(self._plain.graph.operators):
                gates = {tensor: seen for tensor, seen in observed.items() if tensor not in live}
                observed |= clip_flat(gates, live_ranges(graph, self._tail, observed))
            self._latest = key, _Calibrated(graph, observed, live)
        return self._latest[1]


def _ranges(calibrated: _Calibrated, clipping_cost: float | None) -> dict[Tensor, Range]:
    if clipping_cost is None:
        return {tensor: seen.range for tensor, seen in calibrated.observed.items()}
    final = final_tensors(calibrated.graph)
    return {
        tensor: least_error_range(seen, clipping_cost, may_narrow=tensor not in final)
        for tensor, seen in calibrated.observed.items()
    }


def _rounded_weights(calibrated: _Calibrated, grids: Grids, corrected: bool) -> dict[Operator, IntegerWeights]:
    weights = {}
    for layer in layers_of(calibrated.graph):
        nearest = nearest_weights(layer, grids)
        weights[layer.op] = correct_bias(layer, nearest, calibrated.observed[layer.input]) if corrected else nearest
    return weights
