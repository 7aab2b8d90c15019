"""A scale and a shift for each channel, such as batch norm after an activation, become one operator.

    ADD(MUL(x, scale), shift)  ->   DEPTHWISE_CONV_2D(x, scale as 1x1, bias shift)

In 8 bits that is one rounding instead of four: of each constant, of the product and of the sum.
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.arithmetic import AFFINE, affine
from edgetpu_pipeline.rewrites.axes import is_feature_map
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("channel-affine", "One depthwise convolution scales and shifts, and rounds only once.", AFFINE)
def channel_affine(op: Operator, graph: Draft) -> Edit | None:
    if not (op.output.is_float and is_feature_map(op.output)) or not (second := affine(op)):
        return None
    earlier = graph.private_producer(second.x)
    if earlier is None or earlier.activation != "NONE" or not (first := affine(earlier)):
        return None
    scale, shift = first.scale * second.scale, first.shift * second.scale + second.shift
    new = Edit(op)
    new.conv(first.x, scale.reshape(1, 1, 1, -1), shift, depthwise=True, activation=op.activation, out=op.output)
    return new
