"""Removes the channels that pruning has left without an effect: those that no weight reads, and constant ones.

    CONV_2D (64, of which 24 dead) -> RELU -> CONV_2D  ->  CONV_2D (40) -> RELU -> CONV_2D

A constant channel goes into the next layer's bias, so the result is exact. Around a depthwise layer the quantizer
reuses dead channels to gain accuracy, so they stay there unless the weights would not fit the cache.
"""

import numpy as np

from edgetpu_pipeline.edgetpu.target.workload import streamed_layers
from edgetpu_pipeline.graph import Graph, Operator
from edgetpu_pipeline.graph.layers import Layer, groups, layer_of, layers_of, take, take_outputs
from edgetpu_pipeline.records.rewrites import AppliedRewrite
from edgetpu_pipeline.rewrites.engine import Rewritten

_REASON = "Channels that are constant or never read are removed, which saves cycles and room in the cache."
_LIMITS = {"NONE": (-np.inf, np.inf), "RELU": (0, np.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
_KEEPING_CONSTANTS = ("RELU", "RELU6", "RELU_N1_TO_1", "MAX_POOL_2D", "AVERAGE_POOL_2D")


def remove_dead_channels(graph: Graph) -> Rewritten:
    """For a float graph."""
    through_depthwise = bool(streamed_layers(graph.operators))
    changed: dict[Operator, Operator] = {}
    layers = []
    for start in layers_of(graph):
        chain = _chain(graph, start.op, through_depthwise)
        if chain and (narrowed := _narrowed([changed.get(op, op) for op in chain])):
            changed.update(zip(chain, narrowed, strict=True))
            layers.append(start.op.origin)
    if not changed:
        return Rewritten(graph)
    applied = AppliedRewrite(name="dead-channels", reason=_REASON, layers=tuple(dict.fromkeys(layers)))
    return Rewritten(graph.splice({old: [new] for old, new in changed.items()}), (applied,))


def _chain(graph: Graph, first: Operator, through_depthwise: bool) -> list[Operator] | None:
    """A layer, the operators that treat its channels apart, and the one layer that mixes them."""
    chain = [first]
    while _mixes(first) and (op := graph.sole_consumer(chain[-1].output)) and op.activation in _LIMITS:
        x = chain[-1].output
        chain.append(op)
        if _mixes(op):
            return chain if op.input(0) is x and op.input(1).shape[-1] == x.shape[-1] else None
        is_depthwise = op.kind == "DEPTHWISE_CONV_2D" and _is_free(op) and op.output.shape[-1] == x.shape[-1]
        if not (op.kind in _KEEPING_CONSTANTS or (through_depthwise and is_depthwise)):
            break
    return None


def _mixes(op: Operator) -> bool:
    return op.kind in ("CONV_2D", "FULLY_CONNECTED") and _is_free(op) and groups(op) == 1


def _is_free(op: Operator) -> bool:
    layer = layer_of(op)
    return layer is not None and not layer.is_settled and op.activation in _LIMITS and len(op.computed_inputs) == 1


def _narrowed(chain: list[Operator]) -> list[Operator] | None:
    last = Layer(chain[-1])
    is_constant, values = _constant_channels(chain[:-1])
    if last.reads_padding:  # A constant would count for less at the borders.
        is_constant &= values == 0
    is_read = last.matrix.reshape(-1, len(values)).any(0)
    live = np.flatnonzero(is_read & ~is_constant)
    if len(live) in (0, len(values)):
        return None
    narrow = {op.output: op.output.but(shape=(*op.output.shape[:-1], len(live))) for op in chain[:-1]}
    before = [take_outputs(op, live) if layer_of(op) else op for op in chain[:-1]]
    bias = last.bias + (last.matrix * last.spread(np.where(is_constant, values, 0))).sum(1)
    after = last.with_values(last.matrix, bias)
    after = after.with_input(1, take(after.input(1), live, last.weights.rank - 1))
    return [op.substitute(narrow) for op in (*before, after)]


def _constant_channels(operators: list[Operator]) -> tuple[np.ndarray, np.ndarray]:
    """Which of the last one's channels are the same everywhere and on any input, and their values."""
    count = operators[0].output.shape[-1]
    is_constant, values = np.zeros(count, bool), np.zeros(count, np.float32)
    for op in operators:
        if layer := layer_of(op):
            is_constant, values = (is_constant & (values == 0)) | ~layer.matrix.any(1), layer.bias
        values = np.clip(values, *_LIMITS.get(op.kind, _LIMITS[op.activation]))
    return is_constant, values
