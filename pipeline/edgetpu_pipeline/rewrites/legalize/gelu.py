"""GELU, approximately: within 0.021 everywhere.

    GELU(x)  ->   MUL(x, LOGISTIC(MUL(x, 1.702)))

The same goes for a GELU that is spelled out with a cube and TANH, or with a series for erf. The tanh form is closer
in float, but its cube leaves few of the 256 levels for the values that matter.
"""

import math

import numpy as np

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite
from edgetpu_pipeline.rewrites.legalize.curves import find_curve

_SLOPE = 1.702


@rewrite("gelu", "GELU is newer than the compiler.", ["GELU", "TANH", "SIGN", "EXP"], exact=False)
def gelu(op: Operator, graph: Draft) -> Edit | None:
    if not (curve := find_curve(op, graph, _gelu)):
        return None
    new = curve.edit(op)
    gate = new.unary("LOGISTIC", new.scaled(curve.x, _SLOPE))
    new.binary("MUL", curve.x, new.scaled(gate, curve.factors[0]), curve.y)
    return new


def _gelu(x: np.ndarray) -> np.ndarray:
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2
