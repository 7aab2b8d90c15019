"""A grouped convolution as a depthwise one, or as plain ones side by side.

    CONV_2D(x, one channel in each group)  ->   DEPTHWISE_CONV_2D(x)
    CONV_2D(x, groups)                     ->   CONCATENATION(CONV_2D(x[..., :n]), CONV_2D(x[..., n:]), ...)

Narrow groups share one convolution, with zeros for the weights between them. The Edge TPU works on 64 channels at
once, so that takes no longer, and it saves the slices and the concatenation.
"""

import numpy as np

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.graph.layers import groups, has_weights, holding, rearranged, settings, take_outputs
from edgetpu_pipeline.rewrites.axes import along, resized
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_LANES = 64


@rewrite("grouped-convolution", "Grouped convolution is newer than the compiler.", ["CONV_2D"])
def grouped_convolution(op: Operator, graph: Draft) -> Edit | None:
    count = groups(op)
    if count < 2 or not has_weights(op):
        return None
    x, weights = op.input(0), op.input(1)
    depth, units = weights.shape[3], weights.shape[0] // count
    new = Edit(op)
    if depth == 1:
        kernel = rearranged(weights, np.asarray(weights.data).transpose(3, 1, 2, 0), channel_axis=3)
        new.conv(x, kernel, op.bias, depthwise=True, out=op.output, **settings(op))
        return new
    together = max(_LANES // max(depth, units), 1)
    parts = []
    for first in range(0, count, together):
        last = min(first + together, count)
        conv = take_outputs(op, range(first * units, last * units))
        kernel = holding(conv.input(1), _block_diagonal(conv.input(1).values, last - first))
        part = new.sliced(x, along(x, 3, range(first * depth, last * depth)))
        parts.append(new.like(op.output, resized(op.output.shape, 3, kernel.shape[0])))
        new.conv(part, kernel, conv.bias, out=parts[-1], **settings(op))
    return new.joined(parts, 3, op.output)


def _block_diagonal(weights: np.ndarray, count: int) -> np.ndarray:
    units, depth = weights.shape[0] // count, weights.shape[3]
    own_group = np.arange(count * units)[:, None] // units == np.arange(count * depth) // depth
    return np.tile(weights, count) * own_group[:, None, None, :]
