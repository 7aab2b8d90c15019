"""Keeps a detector's confidence. The few logits that fire decide, and the many that do not would drown them.

Noise in a deep network lowers the scores of objects more often than it raises them. The mean error over all positions
does not show that, so the error is measured again where the scores fire, and taken out of the last layer's bias.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from edgetpu_pipeline.data.parallel import Arrays, map_runs
from edgetpu_pipeline.evaluate.losses.base import sigmoid
from edgetpu_pipeline.graph import Builder, Graph, Operator, Tensor
from edgetpu_pipeline.graph.layers import layers_of, moves_values
from edgetpu_pipeline.quantize.observers import Observations, Range
from edgetpu_pipeline.quantize.ranges import final_tensors
from edgetpu_pipeline.quantize.saturation import LiveRanges
from edgetpu_pipeline.quantize.weights import IntegerWeights

HIGHEST_LOGIT = 5.5  # A score of 0.996, which every level of a detector must be able to give.

_QUIET_LOGIT = -2.0
_LEAST_LOGIT = -5.0  # Lower scores carry no weight in the correction.
_SIGMOID_WIDTHS = (10.0, 20.0)  # A sigmoid is live over 11 in int8, and over 17 in float.
_MOST_SAMPLES = 64
_FEWEST_FIRING = 4
_FEWEST_FOR_A_RANGE = 8  # Samples.
_BOX_HEADROOM = 1.5
_TINY = 1e-30

Logits = Mapping[Tensor, np.ndarray]  # For a layer's output, which of its channels are such logits.


def with_sigmoids(body: Graph, tail: Graph | None, positions: Collection[int]) -> Graph | None:
    """The tail, followed by the sigmoids that the application applies to the outputs at `positions`."""
    if not positions:
        return tail
    inputs = tuple(output.but() for output in body.outputs)
    tail, builder = tail or Graph(inputs, inputs, ()), Builder()
    outputs = tuple(builder.unary("LOGISTIC", y) if at in positions else y for at, y in enumerate(tail.outputs))
    return tail.but(outputs=outputs, operators=(*tail.operators, *builder.operators))


def rare_logits(graph: Graph, observed: Observations, live: LiveRanges) -> Logits:
    """The last layers' channels that a sigmoid follows, and that are far from firing at most positions."""
    final, found = final_tensors(graph), {}
    for layer in layers_of(graph):
        tensor = layer.op.output
        is_last = tensor in final and layer.op.activation == "NONE" and not moves_values(layer.op)
        if is_last and layer.takes_bias and tensor.size > layer.channels:
            lows, highs = live.of_channels(tensor)
            is_logit = (highs - lows > _SIGMOID_WIDTHS[0]) & (highs - lows < _SIGMOID_WIDTHS[1]) & (highs > 0)
            if (is_rare := is_logit & (np.median(observed[tensor].rows, axis=0) < _QUIET_LOGIT)).any():
                found[tensor] = is_rare
    return found


class _Seen(NamedTuple):
    """One sample: the positions and values of the logits that near firing, and the range of each output there."""

    logits: list[tuple[np.ndarray, np.ndarray]]
    ends: list[Range]


class Firing:
    """Where the scores of the float graph come near firing. It runs once, for all the candidates."""

    def __init__(self, graph: Graph, logits: Logits, feeds: Sequence[Arrays]) -> None:
        self._graph, self._logits, self._feeds = graph, logits, feeds[:_MOST_SAMPLES]
        # The other outputs that have a value for each position of some logits, such as their boxes.
        self._beside = {
            y: [at for at, tensor in enumerate(logits) if tensor.shape[:-1] == y.shape[:-1]]
            for y in graph.outputs
            if y.is_float and y not in logits and any(tensor.shape[:-1] == y.shape[:-1] for tensor in logits)
        }

    @cached_property
    def _seen(self) -> list[_Seen]:
        def firing(_index: int, _feed: Arrays, outputs: Arrays) -> _Seen:
            masks = [(y > _LEAST_LOGIT) & chosen for y, chosen in zip(outputs, self._logits.values(), strict=False)]
            others = zip(outputs[len(masks) :], self._beside.values(), strict=True)
            rows = [y[np.any([masks[at].any(-1) for at in scored_by], axis=0)] for y, scored_by in others]
            return _Seen(
                [(np.flatnonzero(mask), y[mask]) for y, mask in zip(outputs, masks, strict=False)],
                [(each.min(), each.max()) if each.size else (np.nan, np.nan) for each in rows],
            )

        watching = self._graph.between(self._graph.inputs, [*self._logits, *self._beside])
        return list(map_runs(watching, self._feeds, firing))

    def box_ranges(self, ranges: Mapping[Tensor, Range]) -> dict[Tensor, Range]:
        """Narrower ranges for boxes, which are read only where a score fires, and can be wild on the background."""
        found = {}
        for at, tensor in enumerate(self._beside):
            ends = np.array([seen.ends[at] for seen in self._seen])
            if len(ends := ends[~np.isnan(ends[:, 0])]) >= _FEWEST_FOR_A_RANGE:
                low, high = _BOX_HEADROOM * min(ends.min(), 0), _BOX_HEADROOM * max(ends.max(), 0)
                found[tensor] = max(float(low), ranges[tensor][0]), min(float(high), ranges[tensor][1])
        return found

    def correct_confidence(
        self, reference: Graph, quantized: Graph, weights: Mapping[Operator, IntegerWeights]
    ) -> dict[Operator, IntegerWeights]:
        """`quantized` is `reference` with `weights`, and the result is to replace them."""
        corrected = dict(weights)
        for (tensor, chosen), shift in zip(self._logits.items(), _shifts(self._errors(quantized)), strict=True):
            op = reference.producer(tensor)
            if op := reference.producer(op.input(0)) if op and op.kind == "ADD" else op:  # Its weights may be split.
                corrected[op] = replace(weights[op], bias=weights[op].bias + np.float32(shift) * chosen)
        return corrected

    def _errors(self, quantized: Graph) -> np.ndarray:
        """For each sample and tensor, the total weight of its logits, and their weighted error."""
        named = {tensor.name: tensor for op in quantized.operators for tensor in op.outputs}
        graph, seen = quantized.between(quantized.inputs, [named[x.name] for x in self._logits]), self._seen

        def sums(index: int, _feed: Arrays, outputs: Arrays) -> list[tuple[float, float]]:
            results = zip(graph.outputs, outputs, seen[index].logits, strict=True)
            return [_weighted_error(own, y.real(stored.ravel()[at])) for y, stored, (at, own) in results]

        feeds = [tuple(map(Tensor.stored, graph.inputs, feed)) for feed in self._feeds]
        return np.array(list(map_runs(graph, feeds, sums)))


def _weighted_error(exact: np.ndarray, actual: np.ndarray) -> tuple[float, float]:
    """The weights peak at a score of two thirds. They use both models' scores: picking by one would bias the error."""
    scores = sigmoid((exact + actual) / 2)
    weights = scores * scores * (1 - scores)
    return float(weights.sum()), float(weights @ (exact - actual))


def _shifts(sums: np.ndarray) -> np.ndarray:
    """A level on which few objects fire takes the shift of all the levels together."""
    common = _shrunk(sums.sum(1, keepdims=True), 0.0)
    return _shrunk(sums, float(common[0]))


def _shrunk(sums: np.ndarray, prior: float) -> np.ndarray:
    """Each column's mean error, shrunk towards `prior` according to its standard error over the samples."""
    weights, errors = sums[..., 0], sums[..., 1]
    total = weights.sum(0) + _TINY
    mean = errors.sum(0) / total
    variance = np.square(errors - mean * weights).sum(0) / total**2
    trust = np.clip(1 - variance / (np.square(mean - prior) + _TINY), 0, 1)
    samples = total**2 / (np.square(weights).sum(0) + _TINY)  # Their effective number.
    return prior + (mean - prior) * trust * (samples >= _FEWEST_FIRING)
