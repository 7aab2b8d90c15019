"""Any run of operators that only changes the shape becomes one RESHAPE to a constant shape.

    SQUEEZE(EXPAND_DIMS(x))                 ->   RESHAPE(x)
    TRANSPOSE(x of 1x1x1x8, [0, 3, 1, 2])   ->   RESHAPE(x, [1, 8, 1, 1])

Whatever rank or batch the tensors in between had then no longer matters.
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.axes import moves_data, order_of
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_ONE_PIECE = ("SQUEEZE", "EXPAND_DIMS", "PACK", "UNPACK", "BROADCAST_TO")


@rewrite("reshapes", "One reshape does the work of the whole run.", ["RESHAPE", "TRANSPOSE", *_ONE_PIECE])
def reshapes(op: Operator, graph: Draft) -> Edit | None:
    x = op.input(0)
    if x.size != op.output.size or x.is_constant:
        return None
    if op.kind == "TRANSPOSE" and ((order := order_of(op)) is None or moves_data(x.shape, order)):
        return None
    if earlier := graph.producer(x, "RESHAPE"):
        x = earlier.input(0)
    elif op.kind == "RESHAPE":
        return None
    new = Edit(op)
    new.reshape(x, op.output.shape, op.output)
    return new
