"""Mish, approximately: within 0.014 everywhere.

    MUL(x, TANH(LOG(ADD(EXP(x), 1))))  ->   x * (1 - s * s),  with s = LOGISTIC(0.54 - 1.08 * x)

Mish is x * (1 - s * s) / (1 + s * s) for s = LOGISTIC(-x). Shifting the logistic makes up for the lost divisor.
"""

import numpy as np

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite
from edgetpu_pipeline.rewrites.legalize.curves import find_curve

# Fitted by least squares, for narrow and wide spreads of x alike.
_SLOPE = -1.08
_SHIFT = 0.54


@rewrite("mish", "EXP and LOG have no form on the Edge TPU.", ["EXP"], exact=False)
def mish(op: Operator, graph: Draft) -> Edit | None:
    if not (curve := find_curve(op, graph, lambda x: x * np.tanh(np.logaddexp(x, 0)))):
        return None
    new = curve.edit(op)
    closed = new.unary("LOGISTIC", new.binary("ADD", new.scaled(curve.x, _SLOPE), _SHIFT))
    gate = new.binary("SUB", 1.0, new.binary("MUL", closed, closed))
    new.binary("MUL", curve.x, new.scaled(gate, curve.factors[0]), curve.y)
    return new
