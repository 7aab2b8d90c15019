"""Two transposes in a row become one, or none.

    TRANSPOSE(TRANSPOSE(x, [0, 3, 1, 2]), [0, 2, 3, 1])  ->   x

A converter that keeps NCHW leaves such a pair between any two convolutions.
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.axes import order_of, permute
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("transposes", "Two transposes in a row are one, or cancel.", ["TRANSPOSE"])
def transposes(op: Operator, graph: Draft) -> Edit | None:
    earlier = graph.producer(op.input(0), "TRANSPOSE")
    if not (earlier and (first := order_of(earlier)) and (second := order_of(op))):
        return None
    new = Edit(op)
    return new.forward(op.output, new.permuted(earlier.input(0), permute(first, second)))
