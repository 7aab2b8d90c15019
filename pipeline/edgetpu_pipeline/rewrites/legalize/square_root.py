"""A square root from its reciprocal, approximately.

    SQRT(x)  ->   MUL(x, RSQRT(ADD(x, a little)))

The small constant keeps the reciprocal finite at zero. It is left out where x is sure to be positive.
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.arithmetic import is_real, lower_bound
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_LITTLE = 1e-6


@rewrite("square-root", "SQRT has no 8-bit kernel; RSQRT has.", ["SQRT"], exact=False, for_unmapped=True)
def square_root(op: Operator, graph: Draft) -> Edit | None:
    x = op.input(0)
    if not is_real(x):
        return None
    new = Edit(op)
    # The 8-bit kernel gives its largest value at zero, so it needs no help.
    positive = x if x.is_quantized or lower_bound(x, graph) > 0 else new.binary("ADD", x, _LITTLE)
    new.binary("MUL", x, new.unary("RSQRT", positive), op.output)
    return new
