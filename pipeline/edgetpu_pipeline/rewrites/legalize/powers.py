"""Small whole powers as products.

    SQUARE(x), POW(x, 2)      ->   MUL(x, x)
    SQUARED_DIFFERENCE(a, b)  ->   d = SUB(a, b); MUL(d, d)
    POW(x, 0.5)               ->   SQRT(x)

Layer norm and instance norm compute that difference a second time, to normalize. It is shared.
"""

import math

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.qparams import span
from edgetpu_pipeline.rewrites.arithmetic import is_real, uniform
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_ROOTS = {0.5: "SQRT", -0.5: "RSQRT"}
_WHOLE_POWERS = (2, 3, 4)


@rewrite("powers", "No power is proven to map; MUL is.", ["SQUARE", "POW", "SQUARED_DIFFERENCE"])
def powers(op: Operator, graph: Draft) -> Edit | None:
    x, y = op.input(0), op.output
    power = uniform(op.input(1)) if op.kind == "POW" else 2
    if not is_real(y) or power is None or (op.kind == "POW" and x.shape != y.shape):
        return None
    new = Edit(op)
    if power in _ROOTS:
        new.unary(_ROOTS[power], x, y)
        return new
    if power not in _WHOLE_POWERS:
        return None
    if op.kind == "SQUARED_DIFFERENCE":
        x = _difference(op, graph, new)
    product = x
    for _ in range(int(power) - 2):
        product = new.binary("MUL", product, x)
    new.binary("MUL", product, x, y)
    return new


def _difference(op: Operator, graph: Draft, new: Edit) -> Tensor:
    for other in graph.consumers(op.input(0)):
        if other.kind == "SUB" and other.inputs == op.inputs and other.activation == "NONE":
            return other.output
    # A difference beyond the square root of the output's range would saturate anyway.
    reach = math.sqrt(span(op.output)[1])
    return new.binary("SUB", op.input(0), op.input(1), new.spanning(op.output, -reach, reach))
