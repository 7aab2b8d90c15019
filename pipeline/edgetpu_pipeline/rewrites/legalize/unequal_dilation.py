"""A kernel whose two dilations differ is spread out with zeros, until they are equal.

    CONV_2D(x, 3x3, dilation 2 and 4)  ->   CONV_2D(x, 3x5, dilation 2 and 2)

The compiler takes one dilation for both axes.
"""

import math

import numpy as np

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.graph.kinds import CONVOLUTIONS
from edgetpu_pipeline.graph.layers import has_weights, holding, settings
from edgetpu_pipeline.rewrites.axes import windows
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("unequal-dilation", "Both dilations must be the same.", CONVOLUTIONS, for_unmapped=True)
def unequal_dilation(op: Operator, graph: Draft) -> Edit | None:
    down, across = settings(op)["dilation"]
    if down == across or not has_weights(op):
        return None
    rate = math.gcd(down, across)
    weights = op.input(1)
    height, width = ((extent - 1) // rate + 1 for extent, _ in windows(op))
    spread = np.zeros((weights.shape[0], height, width, weights.shape[3]), np.float32)
    spread[:, :: down // rate, :: across // rate] = weights.values
    even = op.with_input(1, holding(weights, spread)).with_options(dilation_h_factor=rate, dilation_w_factor=rate)
    return Edit(op).add(even) if graph.maps(even) else None
