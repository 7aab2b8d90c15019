"""Division as multiplication.

    DIV(x, constant)  ->   MUL(x, 1 / constant)
    DIV(x, SQRT(v))   ->   MUL(x, RSQRT(v))                  as in layer norm and instance norm
    DIV(x, d)         ->   r = RSQRT(d); MUL(MUL(x, r), r)   where d is sure to be positive

A divisor that may be negative or zero has no such form, and stays.
"""

import numpy as np

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.rewrites.arithmetic import is_real, lower_bound
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("division", "DIV does not map; MUL and RSQRT do.", ["DIV"], for_unmapped=True)
def division(op: Operator, graph: Draft) -> Edit | None:
    x, divisor = op.operands
    if not is_real(op.output):
        return None
    new = Edit(op)
    factor: Tensor | np.ndarray
    if divisor.is_constant:
        if not divisor.values.all():
            return None
        factor = 1 / divisor.values
    elif root := graph.producer(divisor, "SQRT"):
        factor = new.unary("RSQRT", root.input(0))
    else:
        return by_two_roots(op) if lower_bound(divisor, graph) > 0 else None
    new.binary("MUL", x, factor, op.output, op.activation)
    return new


def by_two_roots(op: Operator) -> Edit:
    new = Edit(op)
    factor = new.unary("RSQRT", op.input(1))
    new.binary("MUL", new.binary("MUL", op.input(0), factor), factor, op.output, op.activation)
    return new
