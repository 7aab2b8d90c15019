"""A dense layer whose result is too large to be flat becomes a convolution on a folded map.

    FULLY_CONNECTED(x of 1x40x120, 6,625 units)  ->   RESHAPE(CONV_2D(RESHAPE(x, 1x5x8x120)), 1x40x6625)

In mid-graph, the reshapes cancel with those of the next operators. At the end of a model, the last one goes to the
tail, which is why this comes before the tail is split off.
"""

from edgetpu_pipeline.edgetpu.target.limits import MAX_FLAT_ELEMENTS
from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.graph.layers import has_weights
from edgetpu_pipeline.rewrites.arithmetic import is_real
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite
from edgetpu_pipeline.rewrites.legalize.dense import as_convolution


@rewrite("long-rows", "A large flat tensor does not map; a feature map does.", ["FULLY_CONNECTED"])
def long_rows(op: Operator, graph: Draft) -> Edit | None:
    y = op.output
    if y.size <= MAX_FLAT_ELEMENTS or y.size == y.shape[-1] or not (has_weights(op) and is_real(y)):
        return None
    return as_convolution(op)
