"""Negation and the absolute value, by multiplying with -1.

    NEG(x)  ->   MUL(x, -1)
    ABS(x)  ->   MAXIMUM(x, MUL(x, -1))

NEG has no 8-bit kernel, and ABS is reported not to map.
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.arithmetic import is_real
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("signs", "NEG and ABS do not map; MUL and MAXIMUM do.", ["NEG", "ABS"], for_unmapped=True)
def signs(op: Operator, graph: Draft) -> Edit | None:
    x, y = op.input(0), op.output
    if not is_real(x):
        return None
    new = Edit(op)
    if op.kind == "NEG":
        new.scaled(x, -1, y)
    else:
        new.binary("MAXIMUM", x, new.scaled(x, -1, new.like(y) if y.is_quantized else None), y)
    return new
