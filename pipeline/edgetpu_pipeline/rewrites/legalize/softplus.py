"""Softplus, approximately: within 0.001 everywhere.

    LOG(ADD(EXP(x), 1))  ->   RELU(x) + c * LOGISTIC(-0.98 * |x| - 1),  with c = ln 2 / LOGISTIC(-1)

What softplus adds to a ReLU is a bump, and each side of it is close to a logistic's tail.
"""

import math

import numpy as np

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite
from edgetpu_pipeline.rewrites.legalize.curves import find_curve

_SLOPE = 0.98  # Fitted for the smallest worst error.
_SHIFT = -1.0
_HEIGHT = math.log(2) * (1 + math.exp(-_SHIFT))


@rewrite("softplus", "EXP and LOG have no form on the Edge TPU.", ["LOG"], exact=False)
def softplus(op: Operator, graph: Draft) -> Edit | None:
    if not (curve := find_curve(op, graph, lambda x: np.logaddexp(x, 0))):
        return None
    new = curve.edit(op)
    (gain,) = curve.factors
    size = new.binary("MAXIMUM", curve.x, new.scaled(curve.x, -1))
    bump = new.unary("LOGISTIC", new.binary("SUB", _SHIFT, new.scaled(size, _SLOPE)))
    new.binary("ADD", new.scaled(new.unary("RELU", curve.x), gain), new.scaled(bump, gain * _HEIGHT), curve.y)
    return new
