"""A depthwise convolution that was unrolled into one convolution for each channel is put together again.

    CONCATENATION(CONV_2D(x0, w0), CONV_2D(x1, w1), ...), where x0, x1, ... = SPLIT(x)  ->   DEPTHWISE_CONV_2D(x, w)

Converters unroll grouped convolutions so, and hundreds of thin operators are slow on any device.
"""

import numpy as np

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.kinds import CONVOLUTIONS
from edgetpu_pipeline.graph.layers import Layer, has_weights, settings
from edgetpu_pipeline.rewrites.axes import axis_of
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("depthwise", "One depthwise convolution does the work of one for each channel.", ["CONCATENATION"])
def depthwise(op: Operator, graph: Draft) -> Edit | None:
    if op.output.rank != 4 or axis_of(op) != 3 or op.activation != "NONE":
        return None
    convs = [conv for part in op.operands if (conv := _convolution(part, graph))]
    split = convs and graph.producer(convs[0].input(0), "SPLIT")
    if not split or axis_of(split) != 3 or len(convs) != len(op.inputs):
        return None
    first, x = convs[0], split.input(1)
    alike = all(conv.options == first.options and conv.input(1).shape == first.input(1).shape for conv in convs)
    if not alike or tuple(conv.input(0) for conv in convs) != split.outputs or len(convs) != x.shape[3]:
        return None
    new = Edit(op)
    kernel = np.concatenate([conv.input(1).values for conv in convs]).transpose(3, 1, 2, 0)
    bias = np.concatenate([Layer(conv).bias for conv in convs])
    new.conv(x, new.weights(kernel, x, axis=3), bias, depthwise=True, out=op.output, **settings(first))
    return new


def _convolution(part: Tensor, graph: Draft) -> Operator | None:
    requantize = graph.private_producer(part, "QUANTIZE")
    conv = graph.private_producer(requantize.input(0) if requantize else part, *CONVOLUTIONS)
    if conv is None or not has_weights(conv) or conv.input(0).shape[3] != 1:
        return None
    return conv if conv.kind == "CONV_2D" or conv.output.shape[3] == 1 else None
