"""Features in their own units share one scale badly: a weight in kilograms leaves no level for a count of cylinders.

Each is brought to the same range on the host, and the first layers' weights take that back. The result is exact.

    before:  x -> FULLY_CONNECTED(w, b)
    after:   x -> SUB(centre) -> MUL(1 / spread) -> FULLY_CONNECTED(w * spread, b + w @ centre)
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from edgetpu_pipeline.graph import Builder, Graph, Operator, Tensor
from edgetpu_pipeline.graph.layers import Layer, layer_of
from edgetpu_pipeline.rewrites.draft import Feeds
from edgetpu_pipeline.rewrites.front.region import crossing, readers_of, up_to_the_layers
from edgetpu_pipeline.rewrites.front.rounding import Range, centred_sqnr, rounding_within
from edgetpu_pipeline.rewrites.measure import real_outputs

_SAMPLES = 48
_UNEVEN = 4  # A feature that spans a quarter of the whole range has lost two bits.
_HARMLESS_DB = 30.0  # The layers' own rounding costs about as much.
_WORTH_A_FRONT_DB = 6.0
_NEAR_ZERO = 0.1


@dataclass(frozen=True)
class _Statistics:
    """Of each channel of one tensor, over the samples."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray

    @property
    def range(self) -> Range:
        return min(float(self.low.min()), 0.0), max(float(self.high.max()), 0.0)

    @property
    def is_uneven(self) -> bool:
        spans = self.high - self.low
        return bool(np.any((spans > 0) & (spans * _UNEVEN < self.range[1] - self.range[0])))


def scale_features(
    graph: Graph,
    taken: Collection[Operator],
    features: Sequence[Tensor],
    feeds: Feeds,
    ignored: Collection[int] = (),
    state: Sequence[Tensor] = (),
) -> tuple[Graph, set[Operator]]:
    """The graph, and the operators that join `taken` in the front. There are none unless the samples show a gain.

    `features` are the inputs to consider. The outputs at the positions `ignored` do not count, and what comes of
    the inputs in `state` is left alone.
    """
    of_state = readers_of(state, graph)
    sources = [*features, *(y for op in taken if op not in of_state for y in op.outputs)]
    extended = up_to_the_layers(graph, taken, features)
    added = [y for op in graph.operators if op in extended and op not in taken for y in op.outputs]
    at_risk = [x for x in (*(x for x in crossing(graph, taken) if x in sources), *added) if _is_plain_float(x)]
    seen = _statistics(graph, at_risk, feeds)
    if not any(each.is_uneven for each in seen.values()):
        return graph, set()
    few = list(islice(feeds, _SAMPLES))
    wanted = list(real_outputs(graph, few))

    def sqnr(candidate: Graph, rounded: dict[Tensor, _Statistics]) -> float:
        ranges = {x: each.range for x, each in rounded.items()}
        return centred_sqnr(wanted, real_outputs(rounding_within(candidate, ranges), few), ignored)

    # Where there is a front anyway, more of it costs next to nothing.
    if (before := sqnr(graph, seen)) >= _HARMLESS_DB + (_WORTH_A_FRONT_DB if taken else 0):
        return graph, set()
    entering = [x for x in crossing(graph, extended) if x in seen]
    scaled, scaling, handed = _standardized(graph, {x: seen[x] for x in entering}, extended)
    if sqnr(scaled, _statistics(scaled, handed, feeds)) < before + _WORTH_A_FRONT_DB / (2 if taken else 1):
        return graph, set()
    return scaled, extended.difference(taken).union(scaling)


def _is_plain_float(tensor: Tensor) -> bool:
    return tensor.dtype == "float32" and not tensor.quantization and tensor.rank > 0


def _statistics(graph: Graph, tensors: Sequence[Tensor], feeds: Feeds) -> dict[Tensor, _Statistics]:
    if not (tensors and len(feeds)):
        return {}
    copies = Builder("observed")  # An input cannot be an output too.
    outputs = tuple(copies.reshape(x, (x.size // x.shape[-1], x.shape[-1])) for x in tensors)
    probe = graph.but(operators=(*graph.operators, *copies.operators)).between(graph.inputs, outputs)
    rows = [[(y.min(0), y.max(0), y.mean(0)) for y in sample] for sample in real_outputs(probe, feeds)]
    columns = (np.array(column) for column in zip(*rows, strict=True))
    seen = {
        x: _Statistics(c[:, 0].min(0), c[:, 1].max(0), c[:, 2].mean(0)) for x, c in zip(tensors, columns, strict=True)
    }
    return {x: each for x, each in seen.items() if np.isfinite(each.range).all()}


def _standardized(
    graph: Graph, entering: dict[Tensor, _Statistics], in_front: Collection[Operator]
) -> tuple[Graph, list[Operator], list[Tensor]]:
    """The new graph, its scaling operators, and the tensors that now enter the body."""
    replacements, scaling, handed = {}, [], []
    for x, seen in entering.items():
        readers = [op for op in graph.consumers(x) if op not in in_front]
        layers = [layer for op in readers if (layer := layer_of(op)) and _can_absorb(layer, x)]
        if not (seen.is_uneven and readers and len(layers) == len(readers)):
            handed.append(x)
            continue
        centre, spread = _centre_and_spread(seen, may_shift=not any(layer.reads_padding for layer in layers))
        builder = Builder(x.name)
        handed.append(builder.binary("MUL", builder.binary("SUB", x, centre) if centre.any() else x, 1 / spread))
        scaling += builder.operators
        for layer in layers:
            bias = layer.bias + (layer.matrix.astype(np.float64) * layer.spread(centre)).sum(axis=1)
            op = layer.with_values(layer.matrix * layer.spread(spread), bias)
            replacements[layer.op] = [op.substitute({x: handed[-1]})]
    graph = graph.splice(replacements)
    return graph.but(operators=(*scaling, *graph.operators)).sorted(), scaling, handed


def _can_absorb(layer: Layer, x: Tensor) -> bool:
    is_plain = layer.op.kind != "TRANSPOSE_CONV" and not layer.weights.quantization
    is_whole = layer.is_depthwise or layer.weights.shape[-1] % x.shape[-1] == 0  # Not so a grouped convolution.
    return is_plain and is_whole and layer.op.computed_inputs == (x,)


def _centre_and_spread(seen: _Statistics, may_shift: bool) -> tuple[np.ndarray, np.ndarray]:
    """Magnitudes keep their zero, and so do the inputs of a padded layer, since padding is zero."""
    are_magnitudes = np.all((seen.low >= 0) & (seen.low <= _NEAR_ZERO * seen.high))
    centre = seen.mean if may_shift and not are_magnitudes else np.zeros_like(seen.mean)
    spread = np.maximum(seen.high - centre, centre - seen.low)
    # A feature that never varied is given room to, but not so much that its weights outgrow the others.
    return centre, np.where(seen.high > seen.low, spread, np.maximum(np.abs(seen.mean - centre), min(1, spread.max())))
