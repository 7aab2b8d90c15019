"""Cross-layer equalization (CLE): scales narrow channels up to fill their tensor's range.

The weights that read those channels are scaled down to match, so the graph computes the same function.

Given                                     Result
    x = conv(., w1)                           x' = conv(., w1 * f)           a factor for each channel
    y = x * sigmoid(x)                        y' = x' * sigmoid(x' / f)      only where the gain is worth an operator
    z = conv(y, w2)                           z  = conv(y', w2 / f)

Weights are quantized per channel already, so the gain is in the activations, which are quantized per tensor.
"""

from collections.abc import Collection

import numpy as np

from edgetpu_pipeline.graph import Builder, Graph, Operator, Tensor
from edgetpu_pipeline.graph.kernels import kernel_of
from edgetpu_pipeline.graph.layers import layers_of
from edgetpu_pipeline.quantize.channels import PINNED, channel_ties
from edgetpu_pipeline.quantize.observers import ActivationStatistics, Observations
from edgetpu_pipeline.quantize.qparams import assign_qparams, span
from edgetpu_pipeline.quantize.ranges import Peaks
from edgetpu_pipeline.quantize.weights import weight_scales

Factors = dict[Tensor, np.ndarray]

_MAX_FACTOR = 64.0
_MIN_FACTOR_FOR_AN_OPERATOR = 3.0
_MOST_WIDENING = 3.0
_MARGIN_IF_IRREGULAR = 4.0
# A layer's multiplier grows with the factor. Past the kernel's limit, all the channels would get a coarser scale.
_MOST_MULTIPLIER = 32.0
_SIDE_WIDENINGS = (1, 1.5, 2, 3, 4, 6, 8)


def equalize(graph: Graph, observed: Observations, power: float, clipping_weight: float) -> tuple[Graph, Observations]:
    """An equivalent graph, and its activation statistics. A `power` below 1 equalizes only partly."""
    headrooms = {tensor: headroom**power for tensor, headroom in _headrooms(graph, observed, clipping_weight).items()}
    gates = [op for op in graph.operators if _is_self_gate(graph, op)]
    factors = _factors(graph, observed, headrooms, gates)
    worthwhile = [op for op in gates if _is_worth_unscaling(op, factors)]
    if worthwhile != gates:
        factors = _factors(graph, observed, headrooms, worthwhile)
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
            replacements[op] = _unscaling(op, factors[source])
            scaled.setdefault(replacements[op][0].output, observed[source])
    return graph.splice(replacements), scaled


def _factors(graph: Graph, observed: Observations, headrooms: Factors, gates: Collection[Operator]) -> Factors:
    """The factor of each channel, for each tensor in which any channel is scaled.

    Channels that must share a factor get the geometric mean of their headroom, weighted by their tensors' sizes, so
    one full tensor does not hold back the rest. That tensor's range then widens, within bounds, unless it is a ReLU6's.
    A channel that seldom fires asks for no factor, but accepts one that leaves it ample room.
    """
    ties = channel_ties(graph, set(gates))
    count = max(numbers.max(initial=PINNED) for numbers in ties.values()) + 1
    limits, logs, sizes = np.full(count, _MAX_FACTOR), np.zeros(count), np.zeros(count)
    limits[PINNED] = 1
    for tensor, headroom in headrooms.items():
        np.minimum.at(limits, ties[tensor], headroom * (1.0 if _is_capped(graph.producer(tensor)) else _MOST_WIDENING))
        votes = observed[tensor].is_regular * float(tensor.size)
        np.add.at(logs, ties[tensor], np.log(headroom) * votes)
        np.add.at(sizes, ties[tensor], votes)
    factors = np.minimum(np.exp(logs / np.maximum(sizes, 1)), limits).astype(np.float32)
    return {tensor: factors[numbers] for tensor, numbers in ties.items() if (factors[numbers] > 1).any()}


def _is_capped(op: Operator | None) -> bool:
    return op is not None and "RELU6" in (op.kind, op.activation)


def _headrooms(graph: Graph, observed: Observations, clipping_weight: float) -> Factors:
    """How far each channel could be scaled up, in each tensor that has qparams of its own."""
    qparams = assign_qparams(graph, {tensor: seen.range for tensor, seen in observed.items()})
    headrooms = {}
    for op in graph.operators:
        if op.output in observed and (not kernel_of(op).shares_qparams or op.activation != "NONE"):
            low, high = span(qparams[op.output])
            if _is_capped(op):
                low, high = 0, min(high, 6)
            headrooms[op.output] = _headroom(observed[op.output], low, high, clipping_weight)
    for layer in layers_of(graph):
        if layer.op.output in headrooms:
            multipliers = weight_scales(layer, layer.matrix, qparams) * qparams[layer.input].scale
            most = np.maximum(_MOST_MULTIPLIER * qparams[layer.op.output].scale / multipliers.astype(float), 1)
            headrooms[layer.op.output] = np.minimum(headrooms[layer.op.output], most).astype(np.float32)
    return headrooms


def _headroom(seen: ActivationStatistics, low: float, high: float, clipping_weight: float) -> np.ndarray:
    """Where the negative side of the range is short, as after a swish, widening it lets the channels grow more."""
    values, cost = seen.batch_size * seen.rounded_share, clipping_weight * seen.clipping_cost
    lows = np.maximum(-Peaks.of(-seen.lows).reach(values, cost), low)
    highs = np.minimum(Peaks.of(seen.highs).reach(values, cost), high)
    widenings = np.array(_SIDE_WIDENINGS if -low < high / 2 else (1,), np.float32)[:, None]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        below = np.where(lows < 0, low * widenings / lows, np.inf)
        above = np.where(highs > 0, high / highs, np.inf)
    headrooms = np.clip(np.minimum(below, above), 1, _MAX_FACTOR)
    noises = (high - low * widenings[:, 0]) ** 2 * (np.where(seen.is_regular, headrooms, 1) ** -2).sum(1)
    best = headrooms[noises.argmin()]
    return np.where(seen.is_regular, best, np.maximum(best / _MARGIN_IF_IRREGULAR, 1)).astype(np.float32)


def _is_self_gate(graph: Graph, op: Operator) -> bool:
    """The sigmoid of a swish, or the `relu6(x + 3)` of a hard swish."""
    is_hard = op.kind == "ADD" and op.activation == "RELU6" and any(t.is_constant and t.size == 1 for t in op.operands)
    if not (is_hard or op.kind == "LOGISTIC") or len(op.computed_inputs) != 1 or op.output.rank != 4:
        return False
    return any(reader.kind == "MUL" for reader in graph.consumers(op.computed_inputs[0]))


def _is_worth_unscaling(gate: Operator, factors: Factors) -> bool:
    """A hard gate absorbs the inverse factors for free. A sigmoid needs an extra operator."""
    scaling = factors.get(gate.computed_inputs[0])
    if scaling is None:
        return False
    return gate.kind == "ADD" or float(np.median(scaling)) >= _MIN_FACTOR_FOR_AN_OPERATOR


def _unscaling(gate: Operator, factors: np.ndarray) -> list[Operator]:
    builder, source, weights = Builder(gate.origin), gate.computed_inputs[0], (1 / factors).reshape(1, 1, 1, -1)
    if gate.kind == "ADD":
        offsets = np.full_like(factors, next(tensor for tensor in gate.operands if tensor.is_constant).values.item())
        builder.conv(source, weights, offsets, depthwise=True, activation="RELU6", out=gate.output)
        return builder.operators
    unstretched = source.but(name=f"{source.name}/unstretched")
    builder.conv(source, weights, depthwise=True, out=unstretched)
    return [*builder.operators, gate.with_input(0, unstretched)]
