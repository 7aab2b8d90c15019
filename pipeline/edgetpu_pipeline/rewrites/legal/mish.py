"""Mish, approximately: within 0.033 everywhere.

MUL(x, TANH(LOG(ADD(EXP(x), 1))))  ->   MUL(x, LOGISTIC(ADD(MUL(x, 1.26), 0.57)))
"""

import numpy as np

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.draft import Draft
from edgetpu_pipeline.rewrites.edit import Edit
from edgetpu_pipeline.rewrites.engine import rewrite
from edgetpu_pipeline.rewrites.legal.curves import find_curve

# Fitted for the smallest worst error.
_SLOPE = 1.26
_SHIFT = 0.57


@rewrite("mish", "EXP and LOG have no form on the Edge TPU.", ["EXP"], exact=False)
def mish(op: Operator, graph: Draft) -> Edit | None:
    if not (curve := find_curve(op, graph, lambda x: x * np.tanh(np.logaddexp(x, 0)))):
        return None
    new = curve.edit(op)
    gate = new.unary("LOGISTIC", new.binary("ADD", new.scaled(curve.x, _SLOPE), _SHIFT))
    new.binary("MUL", curve.x, new.scaled(gate, curve.factors[0]), curve.y)
    return new
