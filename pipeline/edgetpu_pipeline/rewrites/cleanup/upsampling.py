"""Rows and columns that are each repeated become one resize.

    GATHER(GATHER(x, [0, 0, 1, 1, ...], axis 1), [0, 0, 1, 1, ...], axis 2)  ->   RESIZE_NEAREST_NEIGHBOR(x)

Either step may be a resize already.
"""

import numpy as np

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.arithmetic import is_real
from edgetpu_pipeline.rewrites.axes import axis_of, integers
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_RESIZE = "RESIZE_NEAREST_NEIGHBOR"


@rewrite("upsampling", "One resize repeats both the rows and the columns.", ["GATHER", _RESIZE])
def upsampling(op: Operator, graph: Draft) -> Edit | None:
    if not (factors := _repeats(op)):
        return None
    x = op.input(0)
    earlier = graph.private_producer(x, "GATHER", _RESIZE)
    if earlier and (before := _repeats(earlier)) and all(1 in pair for pair in zip(before, factors, strict=True)):
        x = earlier.input(0)
    elif op.kind == _RESIZE:
        return None
    new = Edit(op)
    new.resize(_RESIZE, x, (op.output.shape[1], op.output.shape[2]), op.output)
    return new


def _repeats(op: Operator) -> tuple[int, int] | None:
    x = op.input(0)
    if not (is_real(x) and x.rank == op.output.rank == 4 and (factors := _whole_factors(op))):
        return None
    if op.kind == _RESIZE:
        return factors
    axis = axis_of(op)
    each_in_turn = axis in (1, 2) and integers(op.input(1)) == tuple(np.repeat(range(x.shape[axis]), max(factors)))
    return factors if each_in_turn else None


def _whole_factors(resize: Operator) -> tuple[int, int] | None:
    """The factors of a resize that makes each pixel a block of pixels."""
    (_, height, width, _), (_, new_height, new_width, _) = resize.input(0).shape, resize.output.shape
    factors = new_height // height, new_width // width
    # With aligned corners, the blocks at the edges are smaller from a factor of 3 on.
    uneven = resize.options.get("align_corners") and max(factors) > 2
    return None if new_height % height or new_width % width or uneven else factors
