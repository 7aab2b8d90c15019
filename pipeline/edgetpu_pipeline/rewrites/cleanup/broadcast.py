"""An explicit broadcast is left to the arithmetic that follows it.

    MUL(x, TILE(gate of 1x1x1xC, [1, H, W, 1]))  ->   MUL(x, gate)
    MUL(x, ones of a larger shape)               ->   TILE(x), at ranks above 4, where it is part of an upsampling

Neither TILE nor BROADCAST_TO is known to map in int8, while arithmetic that broadcasts is.
"""

import numpy as np

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.rewrites.arithmetic import AFFINE, applied_to
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_SPREADING = ("TILE", "BROADCAST_TO", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")


@rewrite("broadcast", "ADD, SUB and MUL broadcast by themselves.", [*AFFINE, "DIV", "SQUARED_DIFFERENCE"])
def broadcast(op: Operator, graph: Draft) -> Edit | None:
    new = Edit(op)
    for position in (0, 1):
        spread = graph.producer(op.input(position), *_SPREADING, "MUL")
        x = spread and spread_tensor(spread)
        if x and np.broadcast_shapes(x.shape, op.input(1 - position).shape) == op.output.shape:
            return new.add(op.with_input(position, x))
    if op.kind == "MUL" and op.output.is_float and op.output.rank > 4 and (x := spread_tensor(op)):
        x = new.shaped(x, (1,) * (op.output.rank - x.rank) + x.shape)
        counts = new.constant(np.floor_divide(op.output.shape, x.shape), "int32")
        new.emit("TILE", [x, counts], op.output.shape, op.output)
        return new
    return None


def spread_tensor(op: Operator) -> Tensor | None:
    """The tensor that an operator repeats along axes of size 1, if it does no more than that."""
    x = applied_to(op, 1.0, tolerance=0) if op.kind == "MUL" else op.input(0)
    if x is None or x.shape == op.output.shape or op.activation != "NONE":
        return None
    return x if all(old in (1, new) for old, new in zip(x.shape[::-1], op.output.shape[::-1], strict=False)) else None
