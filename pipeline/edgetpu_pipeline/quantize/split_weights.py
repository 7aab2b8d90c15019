"""Gives a layer of logits more than 8 bits of weights, where rounding them would move the scores.

Given                                     Result
    y = conv(x, w, b)                         y = conv(x, round(w), b) + conv(x, w - round(w))

Such a layer can have a few huge weights that silence the background. They set the scale, and the small weights that
decide near the threshold are left with a level or two.
"""

from collections.abc import Collection, Mapping

import numpy as np

from edgetpu_pipeline.graph import Builder, Graph, Operator, Quantization, Tensor
from edgetpu_pipeline.graph.layers import Layer, layers_of
from edgetpu_pipeline.graph.qparams import MAX_WEIGHT
from edgetpu_pipeline.quantize.observers import ActivationStatistics, Observations, Range

_MOST_ERROR = 0.1  # In logits, which is 0.025 of a score at the threshold. Less is not worth two more operators.
_HEADROOM = 1.5


def split_coarse_weights(
    graph: Graph, observed: Observations, ranges: Mapping[Tensor, Range], logits: Collection[Tensor]
) -> tuple[Graph, dict[Tensor, Range]]:
    """An equivalent graph, and the ranges of its activations."""
    replacements, ranges = {}, dict(ranges)
    for layer in layers_of(graph):
        if layer.op.output not in logits or layer.op.kind != "CONV_2D" or layer.is_settled:
            continue
        scales = np.maximum(np.abs(layer.matrix).max(1), 1e-12).astype(np.float32) / MAX_WEIGHT
        coarse = np.rint(layer.matrix / scales[:, None]) * scales[:, None]
        errors = _errors(layer, layer.matrix - coarse, observed[layer.input])
        if np.sqrt(np.square(errors).mean()) > _MOST_ERROR:
            rest, first, _ = replacements[layer.op] = _split(layer, coarse, scales)
            (low, high), reach = ranges[layer.op.output], _HEADROOM * float(np.abs(errors).max())
            ranges |= {first.output: (low - reach, high + reach), rest.output: (-reach, reach)}
    return graph.splice(replacements), ranges


def _errors(layer: Layer, rest: np.ndarray, seen: ActivationStatistics) -> np.ndarray:
    """What `rest` gives on sampled inputs: where all taps see the same values, and where they see unrelated ones."""
    by_tap = rest.reshape(layer.channels, layer.tap_count, layer.depth).transpose(1, 2, 0)
    unrelated = sum(np.roll(seen.rows, 7 * tap, axis=0) @ weights for tap, weights in enumerate(by_tap))
    return np.concatenate([seen.rows @ by_tap.sum(0), unrelated])


def _split(layer: Layer, coarse: np.ndarray, scales: np.ndarray) -> tuple[Operator, Operator, Operator]:
    output, name = layer.op.output, layer.weights.name
    parts = [Tensor(f"{output.name}/{part}", output.shape) for part in ("coarse", "rest")]
    weights = Tensor.constant(name, layer.shaped(coarse).astype(np.float32), Quantization.symmetric(scales))
    first = layer.with_tensors(weights, layer.op.bias).but(outputs=(parts[0],))
    rest = layer.with_values(layer.matrix - coarse, np.zeros(layer.channels)).but(outputs=(parts[1],))
    builder = Builder(layer.op.origin)
    builder.binary("ADD", parts[0], parts[1], output)
    return rest, first, builder.operators[0]
