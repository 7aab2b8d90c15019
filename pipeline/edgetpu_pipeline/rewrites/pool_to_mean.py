"""A global average pool becomes a mean, so that its output can have a scale of its own.

    AVERAGE_POOL_2D(x, as large as x)  ->  MEAN(x)

An int8 pool must keep its input's scale, though an average spans a small part of that range. A mean may rescale.
"""

from edgetpu_pipeline.graph import Graph, Operator
from edgetpu_pipeline.rewrites.draft import Draft
from edgetpu_pipeline.rewrites.edit import Edit
from edgetpu_pipeline.rewrites.engine import Rewritten, rewrite, run

_LEAST_POSITIONS = 16  # An average of fewer values has nearly the range of its input.


def pool_to_mean(graph: Graph) -> Rewritten:
    return run(Draft(graph), [_as_mean])


@rewrite("pool-to-mean", "A global average pool becomes a mean, which can have a finer scale.", ["AVERAGE_POOL_2D"])
def _as_mean(op: Operator, graph: Draft) -> Edit | None:
    window = op.options["filter_height"], op.options["filter_width"]
    is_global = op.input(0).shape[1:3] == window and op.output.shape[1:3] == (1, 1)
    if not is_global or window[0] * window[1] < _LEAST_POSITIONS or op.activation != "NONE" or not op.output.is_float:
        return None
    edit = Edit(op)
    edit.reduce("MEAN", op.input(0), (1, 2), out=op.output)
    return edit if graph.maps(*edit.operators) else None
