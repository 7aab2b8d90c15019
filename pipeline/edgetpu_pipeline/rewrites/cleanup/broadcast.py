"""An explicit broadcast is left to the arithmetic that follows it.

MUL(x, TILE(gate of 1x1x1xC, [1, H, W, 1]))  ->   MUL(x, gate)
MUL(x, ones of a larger shape)               ->   BROADCAST_TO(x), which is how converters write it
"""

import numpy as np

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.rewrites.arithmetic import AFFINE, applied_to
from edgetpu_pipeline.rewrites.draft import Draft
from edgetpu_pipeline.rewrites.edit import Edit
from edgetpu_pipeline.rewrites.engine import rewrite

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
        new.emit("BROADCAST_TO", [x, new.constant(op.output.shape, "int32")], op.output.shape, op.output)
        return new
    return None


def spread_tensor(op: Operator) -> Tensor | None:
    """The tensor that an operator repeats along axes of size 1, if it does no more than that."""
    x = applied_to(op, 1.0, tolerance=0) if op.kind == "MUL" else op.input(0)
    if x is None or x.shape == op.output.shape or op.activation != "NONE":
        return None
    return x if all(old in (1, new) for old, new in zip(x.shape[::-1], op.output.shape[::-1], strict=False)) else None
