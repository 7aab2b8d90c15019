"""Bias absorption: takes each channel's mean out of a linear activation, and puts it into the biases that follow.

Given                                     Result
    x = conv(., w1, b1)                       x' = conv(., w1, b1 - m)       m is the mean of each channel
    y = x + conv(., w2, b2)                   y' = x' + conv(., w2, b2 - n)
    z = conv(y, w3, b3)                       z  = conv(y', w3, b3 + w3 (m + n))

Where channels lie far apart and each varies little, as in the linear bottlenecks of some MobileNets, one range must
span the distance between them. Once centred, they overlap. A reader that pads with zeros cannot absorb a mean, and gets
it back from an extra operator.
"""

from collections.abc import Iterator

import numpy as np

from edgetpu_pipeline.graph import Builder, Graph, Operator, Tensor
from edgetpu_pipeline.graph.layers import Layer, layer_of
from edgetpu_pipeline.quantize.observers import ActivationStatistics, Observations

Means = dict[Tensor, np.ndarray]

# By how much the ranges must narrow, in the geometric mean.
_LEAST_NARROWING = 1.3
_LEAST_NARROWING_FOR_AN_OPERATOR = 1.8


def centre_channels(graph: Graph, observed: Observations) -> tuple[Graph, Observations]:
    """An equivalent graph, and its activation statistics."""
    means: Means = {}
    for group in _summed_together(graph, observed):
        if _is_worthwhile(graph, group, observed):
            means |= group
    observed, restored, operators = dict(observed), dict[Tensor, Tensor](), []
    for op in graph.operators:
        if (layer := layer_of(op)) and (op.output in means or (layer.input in means and _absorbs(op, means))):
            operators.append(_rebiased(layer, means))
        else:
            operators.append(op)
        if not _absorbs(op, means):
            operators[-1] = operators[-1].substitute({x: restored[x] for x in op.computed_inputs if x in restored})
        if op.outputs and op.output in means and not all(_absorbs(each, means) for each in graph.consumers(op.output)):
            operators.append(_restoring(op, means[op.output]))
            restored[op.output] = operators[-1].output
            observed[operators[-1].output] = observed[op.output]
    observed |= {tensor: observed[tensor].shifted(-mean) for tensor, mean in means.items()}
    return graph.but(operators=tuple(operators)), observed


def _summed_together(graph: Graph, observed: Observations) -> Iterator[Means]:
    """The tensors whose means can be taken out, in groups that sums connect."""
    groups: dict[Tensor, Means] = {}
    for op in graph.operators:
        if len(op.outputs) != 1 or op.activation != "NONE" or op.output not in observed:
            continue
        if op.output in graph.outputs or op.output.quantization:
            continue
        if (layer := layer_of(op)) and _has_free_bias(layer) and op.output.shape[-1] == layer.channels:
            groups[op.output] = {op.output: observed[op.output].rows.mean(0)}
        elif op.kind == "ADD" and all(x in groups and x.shape == op.output.shape for x in op.operands):
            first, second = (groups[x] for x in op.operands)
            first |= second
            first[op.output] = first[op.input(0)] + first[op.input(1)]
            groups |= dict.fromkeys((*second, op.output), first)
    yield from {id(group): group for group in groups.values()}.values()


def _has_free_bias(layer: Layer) -> bool:
    return layer.op.kind != "TRANSPOSE_CONV" and not layer.is_settled


def _absorbs(op: Operator, means: Means) -> bool:
    if not (layer := layer_of(op)):
        return op.kind == "ADD" and op.output in means
    is_padded = layer.tap_count > 1 and op.options["padding"] == "SAME"
    return _has_free_bias(layer) and not is_padded and layer.depth % layer.input.shape[-1] == 0


def _is_worthwhile(graph: Graph, group: Means, observed: Observations) -> bool:
    readers = [op for tensor in group for op in graph.consumers(tensor)]
    if not any(layer_of(op) and _absorbs(op, group) for op in readers):
        return False
    narrowing = np.exp(np.mean([np.log(_narrowing(observed[tensor], mean)) for tensor, mean in group.items()]))
    if all(_absorbs(op, group) for op in readers):
        return bool(narrowing >= _LEAST_NARROWING)
    return bool(narrowing >= _LEAST_NARROWING_FOR_AN_OPERATOR) and all(tensor.rank == 4 for tensor in group)


def _narrowing(seen: ActivationStatistics, mean: np.ndarray) -> float:
    before, after = max(seen.range[1], 0) - min(seen.range[0], 0), (seen.highs - mean).max() - (seen.lows - mean).min()
    return float(before / after) if seen.varies and after > 0 else 1.0


def _rebiased(layer: Layer, means: Means) -> Operator:
    bias = layer.bias.astype(np.float64) - means.get(layer.op.output, 0)
    if layer.input in means and _absorbs(layer.op, means):
        bias += (layer.matrix * layer.spread(means[layer.input])).sum(1, np.float64)
    return layer.with_values(layer.matrix, bias)


def _restoring(op: Operator, mean: np.ndarray) -> Operator:
    builder, result = Builder(op.origin), op.output.but(name=f"{op.output.name}/uncentred")
    builder.conv(op.output, np.ones((1, 1, 1, len(mean)), np.float32), mean, depthwise=True, out=result)
    return builder.operators[0]
