"""Leaky ReLU and PReLU as a maximum.

    LEAKY_RELU(x, alpha)  ->   MAXIMUM(x, MUL(x, alpha))

That holds for slopes up to 1. With a steeper one it is ADD(RELU(x), MUL(RELU(-x), -alpha)).
"""

import numpy as np

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("leaky-relu", "LEAKY_RELU does not map; MUL and MAXIMUM do.", ["LEAKY_RELU", "PRELU"], for_unmapped=True)
def leaky_relu(op: Operator, graph: Draft) -> Edit | None:
    x, y = op.input(0), op.output
    if op.computed_inputs != (x,) or x.shape != y.shape:
        return None
    slopes = op.input(1).values if op.kind == "PRELU" else np.array(op.options["alpha"])
    if slopes.size in slopes.shape[-1:]:
        slopes = slopes.ravel()
    new = Edit(op)
    if slopes.max() <= 1:
        # A product outside the result's range cannot be the maximum, so it can take the result's qparams.
        new.binary("MAXIMUM", x, new.binary("MUL", x, slopes, new.like(y) if y.is_quantized else None), y)
    else:
        below = new.binary("MUL", new.binary("MUL", x, -1.0, activation="RELU"), -slopes)
        new.binary("ADD", new.unary("RELU", x), below, y)
    return new
