"""A sum of many tensors, two at a time.

    ADD_N(a, b, c)  ->   ADD(ADD(a, b), c)

ADD_N has no 8-bit kernel on the runtimes of 2021.
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.arithmetic import is_real
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("sums", "ADD_N does not map; ADD does.", ["ADD_N"], for_unmapped=True)
def sums(op: Operator, graph: Draft) -> Edit | None:
    if not is_real(op.output) or len(op.inputs) < 2:
        return None
    total, *middle, last = op.operands
    new = Edit(op)
    for term in middle:
        total = new.binary("ADD", total, term)
    new.binary("ADD", total, last, op.output)
    return new
