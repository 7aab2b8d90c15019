"""ELU and SELU, approximately: exact above zero, and within 0.021 times alpha below it.

    ELU(x)  ->   RELU(x) - c * RELU(LOGISTIC(-1.5) - LOGISTIC(1.17 * x - 1.5)),  with c = 1 / LOGISTIC(-1.5)

The logistic's lower tail is an exponential. A tail further out would fit better, but has fewer levels in 8 bits.
"""

import math

import numpy as np

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite
from edgetpu_pipeline.rewrites.legalize.curves import find_curve, relu

_SLOPE = 1.17  # Fitted by least squares, for narrow and wide spreads of x alike.
_SHIFT = -1.5
_AT_ZERO = 1 / (1 + math.exp(-_SHIFT))


@rewrite("elu", "ELU has no form on the Edge TPU.", ["ELU", "EXP"], exact=False)
def elu(op: Operator, graph: Draft) -> Edit | None:
    if not (curve := find_curve(op, graph, relu, lambda x: np.expm1(-relu(-x)))):
        return None
    new = curve.edit(op)
    gain, alpha = curve.factors
    tail = new.unary("LOGISTIC", new.binary("ADD", new.scaled(curve.x, _SLOPE), _SHIFT))
    below = new.scaled(new.binary("SUB", _AT_ZERO, tail, activation="RELU"), alpha / _AT_ZERO)
    new.binary("SUB", new.scaled(new.unary("RELU", curve.x), gain), below, curve.y)
    return new
