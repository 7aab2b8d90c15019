"""Fits the layers in turn, each to the int8 activations that the layers before it really give.

The float graph and the int8 one advance side by side, a layer at a time, for a bounded number of samples.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgetpu_pipeline import progress
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.quantize.grids import Grids
from edgetpu_pipeline.quantize.layer_fit import Patches, fit_layer
from edgetpu_pipeline.quantize.layers import Layer, layer_of
from edgetpu_pipeline.quantize.lowering import lower
from edgetpu_pipeline.quantize.weights import IntegerWeights, nearest_weights
from edgetpu_pipeline.quantize.workers import Arrays, run_all

_Held = dict[Tensor, Sequence[np.ndarray]]


@dataclass(frozen=True)
class Budget:
    """The most that fitting may use: of samples, of memory for their activations, and of patches for one layer."""

    samples: int
    memory: int
    patches: int
    patch_values: int


def fit_layers(graph: Graph, grids: Grids, feeds: Sequence[Arrays], budget: Budget) -> dict[Operator, IntegerWeights]:
    stretches = list(_stretches(graph))
    peak = max(5 * sum(tensor.size for tensor in (*alive, *stretch.outputs)) for stretch, alive in stretches)
    count = min(len(feeds), budget.samples, max(budget.memory // peak, 4))
    exact: _Held = dict(zip(graph.inputs, zip(*(feeds[index] for index in range(count)), strict=True), strict=True))
    stored = lower(graph.but(operators=(), outputs=()), grids, {}).inputs
    rounded: _Held = {tensor: list(map(like.stored, exact[tensor])) for tensor, like in zip(exact, stored, strict=True)}
    weights: dict[Operator, IntegerWeights] = {}
    for stretch, alive in progress.track(stretches, "Fitting the layers", len(stretches)):
        exact, rounded = ({tensor: held[tensor] for tensor in alive} for held in (exact, rounded))
        if layer := layer_of(stretch.operators[0]):
            if layer.is_settled:
                weights[layer.op] = nearest_weights(layer, grids)
            else:
                patches = _patches(layer, exact[layer.input], rounded[layer.input], grids, budget)
                weights[layer.op] = fit_layer(layer, patches, grids)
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


def _patches(
    layer: Layer, exact: Sequence[np.ndarray], rounded: Sequence[np.ndarray], grids: Grids, budget: Budget
) -> Patches:
    positions, taps = layer.taps.shape
    wanted = min(budget.patches, budget.patch_values // (taps * layer.depth))
    count = min(max(math.ceil(wanted / len(exact)), 1), positions)
    generator = np.random.default_rng(0)
    reads = np.stack([layer.taps[generator.choice(positions, count, replace=False)] for _ in exact])

    def gather(arrays: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack([array.reshape(-1, layer.depth)[read] for array, read in zip(arrays, reads, strict=True)])

    patches = Patches(gather(exact), grids[layer.input].dequantize(gather(rounded)))
    patches.exact[reads < 0] = patches.rounded[reads < 0] = 0
    return patches
