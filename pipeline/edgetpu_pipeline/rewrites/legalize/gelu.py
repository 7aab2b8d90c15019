"""GELU, approximately: within 0.008, or 0.8 % above 1.

    GELU(x)  ->   MUL(x, MUL(ADD(LOGISTIC(MUL(x, 1.66)), -0.01, RELU), 1.016))

The same goes for a GELU that is spelled out with a cube and TANH, or with a series for erf. The tanh form is closer
in float, but its cube leaves few of the 256 levels for the values that matter. A plain sigmoid falls too slowly below
-2, where most of a transformer's values lie, so its tail is cut off. Between float layers, both factors move into
weights.
"""

import math

import numpy as np

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.graph.layers import can_rescale
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite
from edgetpu_pipeline.rewrites.legalize.curves import find_curve

_SLOPE, _CUT, _GAIN = 1.66, 0.01, 1.016  # A minimax fit.


@rewrite("gelu", "GELU is newer than the compiler.", ["GELU", "TANH", "SIGN", "EXP"], exact=False)
def gelu(op: Operator, graph: Draft) -> Edit | None:
    if not (curve := find_curve(op, graph, _gelu)):
        return None
    new, y, gain = curve.edit(op), curve.y, _GAIN * curve.factors[0]
    steeper = new.scaled(curve.x, _SLOPE)
    gate = new.binary("ADD", new.unary("LOGISTIC", steeper), -_CUT, activation="RELU")
    if y.quantization or y in graph.outputs or not all(map(can_rescale, graph.consumers(y))):
        new.binary("MUL", curve.x, new.scaled(gate, gain), y)
    else:
        new.scaled(new.binary("MUL", steeper, gate), gain / _SLOPE, y)
    return new


def _gelu(x: np.ndarray) -> np.ndarray:
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2
