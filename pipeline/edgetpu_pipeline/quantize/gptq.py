"""Fits the layers in turn, each to the int8 activations that the layers before it really give.

The float graph and the int8 one advance side by side, a layer at a time, for a bounded number of samples.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.layers import Layer, layer_of, layers_of
from edgetpu_pipeline.quantize.blocks import Blocks
from edgetpu_pipeline.quantize.layer_fit import Patches, fit_layer
from edgetpu_pipeline.quantize.lowering import lower
from edgetpu_pipeline.quantize.qparams import Grids
from edgetpu_pipeline.quantize.weights import IntegerWeights, nearest_weights
from edgetpu_pipeline.quantize.workers import Arrays, run_all
from edgetpu_pipeline.support import progress

_Held = dict[Tensor, Sequence[np.ndarray]]

_BYTES_PER_VALUE = 5  # One float32 and one int8.
_FEWEST_SAMPLES = 4
_LEAST_WEIGHTS_FOR_THREADS = 8_000_000
_NARROWEST_BLOCK = 128  # A narrower one gets as many patches as this, for the sake of its bias.


@dataclass(frozen=True)
class Budget:
    """The most that fitting may use: of samples, of memory for their activations, and of patches for one layer."""

    samples: int
    memory: int
    patches_per_input: int
    patch_values: int


def fit_layers(graph: Graph, grids: Grids, feeds: Sequence[Arrays], budget: Budget) -> dict[Operator, IntegerWeights]:
    if not (layers := layers_of(graph)):
        return {}
    # On small matrices, BLAS's threads spend more time waiting for each other than they save.
    is_large = sum(layer.weights.size for layer in layers) >= _LEAST_WEIGHTS_FOR_THREADS
    with threadpool_limits(None if is_large else 1, "blas"):
        return _fit_in_turn(graph, grids, feeds, budget)


def _fit_in_turn(graph: Graph, grids: Grids, feeds: Sequence[Arrays], budget: Budget) -> dict[Operator, IntegerWeights]:
    stretches = list(_stretches(graph))
    peak = max(sum(tensor.size for tensor in (*alive, *stretch.outputs)) for stretch, alive in stretches)
    count = min(len(feeds), budget.samples, max(budget.memory // (peak * _BYTES_PER_VALUE), _FEWEST_SAMPLES))
    exact: _Held = dict(zip(graph.inputs, zip(*(feeds[index] for index in range(count)), strict=True), strict=True))
    stored = lower(graph.but(operators=(), outputs=()), grids, {}).inputs
    rounded: _Held = {tensor: list(map(like.stored, exact[tensor])) for tensor, like in zip(exact, stored, strict=True)}
    weights: dict[Operator, IntegerWeights] = {}
    for stretch, alive in progress.track(stretches, "Fitting the layers", len(stretches)):
        exact, rounded = ({tensor: held[tensor] for tensor in alive} for held in (exact, rounded))
        if layer := layer_of(stretch.operators[0]):
            weights[layer.op] = _fit(layer, exact[layer.input], rounded[layer.input], grids, budget)
        if stretch.outputs:
            _advance(exact, stretch, stretch, count)
            _advance(rounded, stretch, lower(stretch, grids, weights), count)
    return weights


def _stretches(graph: Graph) -> Iterator[tuple[Graph, list[Tensor]]]:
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


def _advance(held: _Held, stretch: Graph, runnable: Graph, count: int) -> None:
    feeds = [tuple(held[tensor][index] for tensor in stretch.inputs) for index in range(count)]
    held.update(zip(stretch.outputs, zip(*run_all(runnable, feeds), strict=True), strict=True))


def _fit(
    layer: Layer, exact: Sequence[np.ndarray], rounded: Sequence[np.ndarray], grids: Grids, budget: Budget
) -> IntegerWeights:
    if layer.is_settled:
        return nearest_weights(layer, grids)
    blocks, grid = Blocks(layer), grids[layer.input]
    wanted = budget.patches_per_input * max(blocks.width, _NARROWEST_BLOCK)
    wanted = min(wanted, budget.patch_values // (layer.tap_count * layer.depth))
    reads = layer.taps(_positions(layer.op.output.size // layer.channels, len(exact), wanted))

    def gather(arrays: Sequence[np.ndarray], padding: int) -> np.ndarray:
        rows = np.stack([array.reshape(-1, layer.depth).take(at, 0) for array, at in zip(arrays, reads, strict=True)])
        rows[reads < 0] = padding
        return blocks.of_patches(rows)

    patches = Patches(gather(exact, 0) / grid.scale, gather(rounded, grid.zero_point) - grid.zero_point, len(exact))
    return fit_layer(layer, blocks, patches, grids)


def _positions(available: int, samples: int, wanted: int) -> np.ndarray:
    """For each sample, its share of the `wanted` positions: one at random from each of so many equal stretches."""
    count = min(max(math.ceil(wanted / samples), 1), available)
    edges = np.arange(count + 1) * available // count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:], size=(samples, count))
