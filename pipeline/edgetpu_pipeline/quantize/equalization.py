"""Stretches narrow channels to fill their tensor's range, and undoes that in the weights that read them.

Given                                     Result
    x = conv(., w1)                           x' = conv(., w1 * f)           a factor for each channel
    y = x * sigmoid(x)                        y' = x' * sigmoid(x' / f)      only where the gain is worth an operator
    z = conv(y, w2)                           z  = conv(y', w2 / f)

Weights have a scale for each output channel, so only the activations gain: all of a tensor's channels share one.
"""

from collections.abc import Collection

import numpy as np

from edgetpu_pipeline.graph import Builder, Graph, Operator, Tensor
from edgetpu_pipeline.graph.layers import layers_of
from edgetpu_pipeline.quantize.channels import PINNED, channel_ties
from edgetpu_pipeline.quantize.kernels import kernel_of
from edgetpu_pipeline.quantize.observers import ActivationStatistics, Observations
from edgetpu_pipeline.quantize.qparams import assign_grids, span
from edgetpu_pipeline.quantize.ranges import Peaks

Factors = dict[Tensor, np.ndarray]

_MOST_STRETCH = 64.0
_LEAST_STRETCH_FOR_AN_OPERATOR = 3.0
_MOST_WIDENING = 3.0
_SIDE_WIDENINGS = (1, 1.5, 2, 3, 4, 6, 8)


def equalize(graph: Graph, observed: Observations, power: float, caution: float) -> tuple[Graph, Observations]:
    """An equivalent graph, and what calibration would have seen of it. A `power` below 1 goes part of the way."""
    rooms = {tensor: room**power for tensor, room in _rooms(graph, observed, caution).items()}
    gates = [op for op in graph.operators if _is_self_gate(graph, op)]
    factors = _factors(graph, rooms, gates)
    worthwhile = [op for op in gates if _is_worth_undoing(op, factors)]
    if worthwhile != gates:
        factors = _factors(graph, rooms, worthwhile)
    replacements = {}
    for layer in layers_of(graph):
        before, after = factors.get(layer.input), factors.get(layer.op.output)
        if before is not None or after is not None:
            matrix = layer.matrix if before is None else layer.matrix / layer.spread(before)
            after = np.ones(layer.channels, np.float32) if after is None else after
            replacements[layer.op] = [layer.with_values(matrix * after[:, None], layer.bias * after)]
    scaled = {tensor: seen.scaled(factors[tensor]) if tensor in factors else seen for tensor, seen in observed.items()}
    for op in worthwhile:
        if (source := op.computed_inputs[0]) in factors:
            replacements[op] = _undoing(op, factors[source])
            scaled.setdefault(replacements[op][0].output, observed[source])
    return graph.splice(replacements), scaled


def _factors(graph: Graph, rooms: Factors, gates: Collection[Operator]) -> Factors:
    """For each tensor with a stretched channel.

    Tied channels get the geometric mean of their rooms, by their tensors' sizes, so one tight tensor does not hold
    back the rest. Its range then widens, within bounds; but a ReLU6 cannot widen.
    """
    ties = channel_ties(graph, set(gates))
    count = max(numbers.max(initial=PINNED) for numbers in ties.values()) + 1
    limits, logs, sizes = np.full(count, _MOST_STRETCH), np.zeros(count), np.zeros(count)
    limits[PINNED] = 1
    for tensor, room in rooms.items():
        np.minimum.at(limits, ties[tensor], room * (1.0 if _is_capped(graph.producer(tensor)) else _MOST_WIDENING))
        np.add.at(logs, ties[tensor], np.log(room).astype(float) * tensor.size)
        np.add.at(sizes, ties[tensor], float(tensor.size))
    factors = np.minimum(np.exp(logs / np.maximum(sizes, 1)), limits).astype(np.float32)
    return {tensor: factors[numbers] for tensor, numbers in ties.items() if (factors[numbers] > 1).any()}


def _is_capped(op: Operator | None) -> bool:
    return op is not None and "RELU6" in (op.kind, op.activation)


def _rooms(graph: Graph, observed: Observations, caution: float) -> Factors:
    """How far each channel could be stretched, in each tensor that is rounded afresh."""
    grids = assign_grids(graph, {tensor: seen.range for tensor, seen in observed.items()})
    rooms = {}
    for op in graph.operators:
        if op.output in observed and (not kernel_of(op).shares_grid or op.activation != "NONE"):
            low, high = span(grids[op.output])
            if _is_capped(op):
                low, high = 0, min(high, 6)
            rooms[op.output] = _room(observed[op.output], low, high, caution)
    return rooms


def _room(seen: ActivationStatistics, low: float, high: float, caution: float) -> np.ndarray:
    """Where one side of the range is short, as after a swish, it pays to lengthen that side for the others' sake."""
    values, cost = seen.batch_size * seen.rounded_share, caution * seen.clipping_cost
    lows = np.maximum(-Peaks.of(-seen.lows).reach(values, cost), low)
    highs = np.minimum(Peaks.of(seen.highs).reach(values, cost), high)
    widenings = np.array(_SIDE_WIDENINGS if -low < high / 2 else (1,), np.float32)[:, None]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        below = np.where(lows < 0, low * widenings / lows, np.inf)
        above = np.where(highs > 0, high / highs, np.inf)
    rooms = np.clip(np.minimum(below, above), 1, _MOST_STRETCH)
    rooms[:, ~seen.is_regular] = 1
    noises = (high - low * widenings[:, 0]) ** 2 * (rooms**-2).sum(1)
    return rooms[noises.argmin()].astype(np.float32)


def _is_self_gate(graph: Graph, op: Operator) -> bool:
    """The sigmoid of a swish, or the `relu6(x + 3)` of a hard swish."""
    is_hard = op.kind == "ADD" and op.activation == "RELU6" and any(t.is_constant and t.size == 1 for t in op.operands)
    if not (is_hard or op.kind == "LOGISTIC") or len(op.computed_inputs) != 1 or op.output.rank != 4:
        return False
    return any(reader.kind == "MUL" for reader in graph.consumers(op.computed_inputs[0]))


def _is_worth_undoing(gate: Operator, factors: Factors) -> bool:
    """A hard gate is replaced, at no cost. A sigmoid needs an operator more."""
    stretch = factors.get(gate.computed_inputs[0])
    if stretch is None:
        return False
    return gate.kind == "ADD" or float(np.median(stretch)) >= _LEAST_STRETCH_FOR_AN_OPERATOR


def _undoing(gate: Operator, factors: np.ndarray) -> list[Operator]:
    builder, source, weights = Builder(gate.origin), gate.computed_inputs[0], (1 / factors).reshape(1, 1, 1, -1)
    if gate.kind == "ADD":
        offsets = np.full_like(factors, next(tensor for tensor in gate.operands if tensor.is_constant).values.item())
        builder.conv(source, weights, offsets, depthwise=True, activation="RELU6", out=gate.output)
        return builder.operators
    unstretched = source.but(name=f"{source.name}/unstretched")
    builder.conv(source, weights, depthwise=True, out=unstretched)
    return [*builder.operators, gate.with_input(0, unstretched)]
