"""Layer-wise reconstruction (GPTQ): fits each layer's int8 weights and bias to the float layer's outputs.

The float graph and the int8 graph advance side by side, a layer at a time, on a bounded number of calibration samples.
Each layer is fitted to the int8 activations that the layers before it really give:

1. The weights are adjusted to undo the part of the input's error that is predictable from the input.
2. They are rounded in turn, and each compensates for the rounding errors before it (GPTQ, in its LDL form).
3. The bias removes the mean of the remaining error.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from edgetpu_pipeline.data.parallel import Arrays, run_all
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.layers import Layer, layer_of, layers_of
from edgetpu_pipeline.graph.qparams import MAX_WEIGHT
from edgetpu_pipeline.quantize.lowering import lower
from edgetpu_pipeline.quantize.observers import Range
from edgetpu_pipeline.quantize.qparams import QParams, span
from edgetpu_pipeline.quantize.weights import IntegerWeights, nearest_weights, weight_scales
from edgetpu_pipeline.support import progress

_Held = dict[Tensor, Sequence[np.ndarray]]

_BYTES_PER_VALUE = 5  # One float32 and one int8.
_FEWEST_SAMPLES = 4
_LEAST_WEIGHTS_FOR_THREADS = 8_000_000
_NARROWEST_BLOCK = 128  # A narrower block gets as many patches as this width would, to estimate its bias.

_WIDEST_BLOCK = 300

_FEWEST_SAMPLES_TO_COMPENSATE = 4
_WEIGHT_WHERE_CLIPPED = 0.02
_RIDGE = 0.25
_TINY = 1e-300

_PANEL = 32


@dataclass(frozen=True)
class Budget:
    """Limits on the samples, on the memory for their activations, and on the patches for one layer.

    Compensation shrinks what it cannot tell from noise, rare peaks included. Without `compensates` it is left out.
    """

    samples: int
    memory: int
    patches_per_input: int
    patch_values: int
    compensates: bool = True


def fit_layers(
    graph: Graph, qparams: QParams, feeds: Sequence[Arrays], budget: Budget, clipped: Mapping[Tensor, Range]
) -> dict[Operator, IntegerWeights]:
    """The tensors in `clipped` lose their extremes on purpose, so no layer is fitted to restore those."""
    if not (layers := layers_of(graph)):
        return {}
    # On small matrices, BLAS's threads spend more time waiting for each other than they save.
    is_large = sum(layer.weights.size for layer in layers) >= _LEAST_WEIGHTS_FOR_THREADS
    with threadpool_limits(None if is_large else 1, "blas"):
        return _fit_in_turn(graph, qparams, feeds, budget, clipped)


def _fit_in_turn(
    graph: Graph, qparams: QParams, feeds: Sequence[Arrays], budget: Budget, clipped: Mapping[Tensor, Range]
) -> dict[Operator, IntegerWeights]:
    segments = list(_segments(graph))
    peak = max(sum(tensor.size for tensor in (*alive, *segment.outputs)) for segment, alive in segments)
    count = min(len(feeds), budget.samples, max(budget.memory // (peak * _BYTES_PER_VALUE), _FEWEST_SAMPLES))
    exact: _Held = dict(zip(graph.inputs, zip(*(feeds[index] for index in range(count)), strict=True), strict=True))
    stored = lower(graph.but(operators=(), outputs=()), qparams, {}).inputs
    rounded: _Held = {tensor: list(map(like.stored, exact[tensor])) for tensor, like in zip(exact, stored, strict=True)}
    weights: dict[Operator, IntegerWeights] = {}
    for segment, alive in progress.track(segments, "Layer-wise reconstruction (GPTQ)", len(segments)):
        exact, rounded = ({tensor: held[tensor] for tensor in alive} for held in (exact, rounded))
        if layer := layer_of(segment.operators[0]):
            weights[layer.op] = _fit(layer, exact[layer.input], rounded[layer.input], qparams, budget)
        if segment.outputs:
            _advance(exact, segment, segment, count)
            exact |= {y: [np.clip(each, *clipped[y]) for each in exact[y]] for y in segment.outputs if y in clipped}
            _advance(rounded, segment, lower(segment, qparams, weights), count)
    return weights


def _segments(graph: Graph) -> Iterator[tuple[Graph, list[Tensor]]]:
    """The graph cut before each layer, and with each piece the tensors that it or a later one needs."""
    last_read = {tensor: index for index, op in enumerate(graph.operators) for tensor in op.computed_inputs}
    starts = sorted({0, *(index for index, op in enumerate(graph.operators) if layer_of(op))})
    alive = list(graph.inputs)
    for start, stop in zip(starts, (*starts[1:], len(graph.operators)), strict=True):
        operators = graph.operators[start:stop]
        alive = [tensor for tensor in alive if last_read.get(tensor, -1) >= start]
        inputs = tuple(tensor for tensor in alive if any(tensor in op.inputs for op in operators))
        outputs = tuple(tensor for op in operators for tensor in op.outputs if last_read.get(tensor, -1) >= stop)
        yield Graph(inputs, outputs, operators), alive
        alive = [*alive, *outputs]


def _advance(held: _Held, segment: Graph, runnable: Graph, count: int) -> None:
    feeds = [tuple(held[tensor][index] for tensor in segment.inputs) for index in range(count)]
    held.update(zip(segment.outputs, zip(*run_all(runnable, feeds), strict=True), strict=True))


def _fit(
    layer: Layer, exact: Sequence[np.ndarray], rounded: Sequence[np.ndarray], qparams: QParams, budget: Budget
) -> IntegerWeights:
    if layer.is_settled:
        return nearest_weights(layer, qparams)
    blocks, input_qparams = Blocks(layer), qparams[layer.input]
    wanted = budget.patches_per_input * max(blocks.width, _NARROWEST_BLOCK)
    wanted = min(wanted, budget.patch_values // (layer.tap_count * layer.depth))
    reads = layer.taps(_positions(layer.op.output.size // layer.channels, len(exact), wanted))

    def gather(arrays: Sequence[np.ndarray], padding: int) -> np.ndarray:
        rows = np.stack([array.reshape(-1, layer.depth).take(at, 0) for array, at in zip(arrays, reads, strict=True)])
        rows[reads < 0] = padding
        return blocks.of_patches(rows)

    patches = Patches(
        gather(exact, 0) / input_qparams.scale,
        gather(rounded, input_qparams.zero_point) - input_qparams.zero_point,
        len(exact),
    )
    return fit_layer(layer, blocks, patches, qparams, budget.compensates)


def _positions(available: int, samples: int, wanted: int) -> np.ndarray:
    """For each sample, its share of the `wanted` positions: a stratified random sample."""
    count = min(max(math.ceil(wanted / samples), 1), available)
    edges = np.arange(count + 1) * available // count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:], size=(samples, count))


class Blocks:
    """Splits a layer into small problems that are solved side by side: a few input channels each, with all their taps.

    Solving a wide layer whole would take cubic time, and more patches than there are.
    """

    def __init__(self, layer: Layer) -> None:
        self._layer, self._taps = layer, layer.tap_count
        most_channels = 1 if layer.is_depthwise else max(_WIDEST_BLOCK // self._taps, 1)
        self._count = math.ceil(layer.depth / most_channels)
        self._channels = math.ceil(layer.depth / self._count)

    @property
    def width(self) -> int:
        """The number of inputs in a block."""
        return self._taps * self._channels

    def of_patches(self, patches: np.ndarray) -> np.ndarray:
        """Shaped (blocks, patches, inputs). Zeros fill the last block up."""
        patches = patches.reshape(-1, self._layer.depth)
        if missing := self._count * self._channels - self._layer.depth:
            patches = np.pad(patches, ((0, 0), (0, missing)))
        split = patches.reshape(-1, self._count, self._channels).transpose(1, 0, 2)
        return split.astype(np.float32, "C").reshape(self._count, -1, self.width)

    def of_matrix(self, matrix: np.ndarray) -> np.ndarray:
        """Shaped (blocks, inputs, outputs)."""
        rows = matrix.reshape(self._count, -1, self._taps) if self._layer.is_depthwise else self.of_patches(matrix)
        return rows.transpose(0, 2, 1)

    def matrix(self, blocks: np.ndarray) -> np.ndarray:
        """The inverse of `of_matrix`."""
        if self._layer.is_depthwise:
            return blocks.transpose(0, 2, 1).reshape(-1, self._taps)
        rows = blocks.reshape(self._count, self._taps, self._channels, -1).transpose(3, 1, 0, 2)
        return rows.reshape(len(rows), self._taps, -1)[..., : self._layer.depth].reshape(len(rows), -1)

    def apply(self, patches: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The layer's sums, shaped (patches, output channels), from patches and weights in blocks."""
        if self._layer.is_depthwise:
            return (patches @ weights).transpose(1, 0, 2).reshape(patches.shape[1], -1)
        return sum(map(np.matmul, patches[1:], weights[1:]), patches[0] @ weights[0])


@dataclass(frozen=True)
class Patches:
    """The same patches from the float graph and from the int8 one, in blocks, with each sample's together.

    Values are in LSB of the input, which keeps their squares clear of float32's limits.
    """

    exact: np.ndarray
    rounded: np.ndarray
    samples: int


@dataclass(frozen=True)
class _Covariances:
    """Over half of the samples, the covariance of the inputs with each other, and with their errors."""

    covariance: np.ndarray
    error_covariance: np.ndarray


def fit_layer(layer: Layer, blocks: Blocks, patches: Patches, qparams: QParams, compensates: bool) -> IntegerWeights:
    weights, count = blocks.of_matrix(layer.matrix), patches.exact.shape[1]
    halves = _halves(patches, centred=layer.takes_bias)
    moved = weights
    if compensates and patches.samples >= _FEWEST_SAMPLES_TO_COMPENSATE:
        moved = weights + _compensation(weights, halves, count)
    matrix = blocks.matrix(moved)
    scales = weight_scales(layer, matrix, qparams)
    covariance = _damped(halves[0].covariance + halves[1].covariance, count)
    in_lsb = round_gptq(blocks.of_matrix(matrix / scales[:, None]), covariance)
    if not layer.takes_bias:
        return IntegerWeights(blocks.matrix(in_lsb), scales, layer.bias)
    input_scale = np.float32(qparams[layer.input].scale)
    wanted = blocks.apply(patches.exact, weights) * input_scale + layer.bias
    got = blocks.apply(patches.rounded, in_lsb.astype(np.float32)) * (input_scale * scales) + layer.bias
    shift = _mean_error(wanted, got, span(qparams[layer.op.output]), patches.samples)
    return IntegerWeights(blocks.matrix(in_lsb), scales, layer.bias + shift)


def _halves(patches: Patches, centred: bool) -> list[_Covariances]:
    """With `centred` the means are subtracted, since the bias corrects them."""
    inputs, errors, count = patches.rounded, patches.exact - patches.rounded, patches.exact.shape[1]
    if centred:
        average = np.full((1, count), 1 / count, np.float32)
        inputs, errors = inputs - average @ inputs, errors - average @ errors
    middle = count // patches.samples * (patches.samples // 2)
    return [
        _Covariances(inputs[:, part].mT @ inputs[:, part] / count, inputs[:, part].mT @ errors[:, part] / count)
        for part in (slice(middle), slice(middle, None))
    ]


def _compensation(weights: np.ndarray, halves: list[_Covariances], count: int) -> np.ndarray:
    """A ridge regression on each half of the samples, trusted as far as it holds on the other half."""
    targets = [half.error_covariance @ weights for half in halves]
    changes = [
        np.linalg.solve(_damped(half.covariance, count / 2 / _RIDGE), half.error_covariance).astype(np.float32)
        @ weights
        for half in halves
    ]
    gain = cost = np.zeros(len(weights))
    for change, other, target in zip(changes, halves[::-1], targets[::-1], strict=True):
        gain = gain + (change * target).sum((1, 2), np.float64)
        cost = cost + (change * (other.covariance @ change)).sum((1, 2), np.float64)
    trust = np.clip(gain / np.maximum(cost, _TINY), 0, 1)
    # The mean of the two has half the noise of either, which earns it a trust of 2t / (1 + t).
    return (changes[0] + changes[1]) * (trust / (1 + trust)).astype(np.float32)[:, None, None]


def _damped(covariance: np.ndarray, count: float) -> np.ndarray:
    """Positive definite, with correlations trusted less where there are few patches for each input."""
    damped = covariance.astype(np.float64)
    variances = np.einsum("bii->bi", damped)
    floor = 1e-3 * variances.mean(1, keepdims=True)
    variances += (variances + floor) * (covariance.shape[1] / count + 1e-4) + 1e-3
    return damped


def _mean_error(wanted: np.ndarray, got: np.ndarray, limits: Range, samples: int) -> np.ndarray:
    """Each channel's mean error, shrunk towards zero according to its standard error.

    It is taken before the output is clipped. Otherwise a channel that is mostly out of range on purpose, as a
    detector's scores are, would be dragged along by a difference that no bias can close.
    """
    middle = (wanted + got) / 2
    counts = np.where((middle > limits[0]) & (middle < limits[1]), np.float32(1), np.float32(_WEIGHT_WHERE_CLIPPED))
    totals, sums = (
        values.reshape(samples, -1, wanted.shape[1]).sum(1).astype(np.float64)
        for values in (counts, counts * (wanted - got))
    )
    mean = sums.sum(0) / totals.sum(0)
    variance = ((sums - mean * totals) ** 2).sum(0) / totals.sum(0) ** 2
    return (mean * np.clip(1 - variance / np.maximum(mean**2, _TINY), 0, 1)).astype(np.float32)


def round_gptq(in_lsb: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Rounds weights, given in LSB, so that their errors cancel as far as their inputs are correlated.

    `in_lsb` is (problems, inputs, outputs), and `covariance` is (problems, inputs, inputs) and positive definite.
    """
    problems = np.arange(len(in_lsb))[:, None]
    # The inputs that vary most come last, and are rounded first, while there are others left to make up for them.
    order = np.argsort(np.diagonal(covariance, axis1=1, axis2=2), axis=1, kind="stable")
    factor = np.linalg.cholesky(covariance[problems[:, :, None], order[:, :, None], order[:, None, :]])
    feedback = (factor / np.diagonal(factor, axis1=1, axis2=2)[:, None, :]).transpose(0, 2, 1).astype(np.float32, "C")
    exact = in_lsb[problems, order]
    errors = np.zeros_like(exact)
    for stop in range(exact.shape[1], 0, -_PANEL):
        start = max(stop - _PANEL, 0)
        wanted = exact[:, start:stop] + feedback[:, start:stop, stop:] @ errors[:, stop:]
        for index in range(stop - 1, start - 1, -1):
            owed = feedback[:, index, None, index + 1 : stop] @ errors[:, index + 1 : stop]
            rounded = np.rint(wanted[:, index - start] + owed[:, 0]).clip(-MAX_WEIGHT, MAX_WEIGHT)
            errors[:, index] = exact[:, index] - rounded
    result = np.empty(exact.shape, np.int8)
    result[problems, order] = np.rint(exact - errors)
    return result
