"""Borders that are not zero, from the operators that map.

    MAX_POOL_2D(PADV2(x, -inf))  ->   MAX_POOL_2D(x, SAME), or over PAD(x), or over x with its edges repeated
    PADV2(x, value)              ->   ADD(PAD(SUB(x, value)), value)
    MIRROR_PAD(x)                ->   CONCATENATION(slices of x, x, slices of x), for each axis

A max pool cannot tell a very low border from zeros if no value is negative, nor from a copy of the edge.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.rewrites.arithmetic import is_real, lower_bound, uniform
from edgetpu_pipeline.rewrites.axes import windows
from edgetpu_pipeline.rewrites.cleanup.pads import pads_as_same
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite
from edgetpu_pipeline.rewrites.legalize.gather import picked

_LIKE_MINUS_INFINITY = -1e4
_MIRROR_MODES: dict[str, Any] = {"REFLECT": "reflect", "SYMMETRIC": "symmetric"}


@rewrite("padding", "Only a border of zeros maps.", ["PADV2", "MIRROR_PAD"], for_unmapped=True)
def padding(op: Operator, graph: Draft) -> Edit | None:
    x, widths = op.input(0), op.input(1).data
    if op.computed_inputs != (x,) or widths is None or not is_real(x):
        return None
    new = Edit(op)
    if op.kind == "MIRROR_PAD":
        return new.copy(with_border(x, widths.tolist(), _MIRROR_MODES[op.options["mode"]], new), op.output)
    value = uniform(op.input(2)) or 0.0
    pool = graph.sole_consumer(op.output, "MAX_POOL_2D")
    is_lowest = value <= max(lower_bound(x, graph), _LIKE_MINUS_INFINITY)
    if pool and is_lowest and _each_window_sees_data(pool, widths):
        if pads_as_same(pool, x, widths):
            return new.add(pool.with_input(0, x).with_options(padding="SAME"))
        if lower_bound(x, graph) < 0:
            return new.add(pool.with_input(0, with_border(x, widths.tolist(), "edge", new)))
        return new.add(pool.with_input(0, new.pad(x, widths.tolist())))
    if value == 0:
        new.pad(x, widths.tolist(), op.output)
    elif abs(value) < -_LIKE_MINUS_INFINITY:
        new.binary("ADD", new.pad(new.binary("SUB", x, value), widths.tolist()), value, op.output)
    else:
        return None
    return new


def with_border(x: Tensor, widths: Sequence[Sequence[int]], mode: Any, new: Edit) -> Tensor:
    """`x` with a border of its own elements. `mode` is one of `numpy.pad`."""
    for axis, (before, after) in enumerate(widths):
        if before or after:
            x = picked(x, np.pad(np.arange(x.shape[axis]), (before, after), mode).tolist(), axis, new)
    return x


def _each_window_sees_data(pool: Operator, widths: np.ndarray) -> bool:
    narrow = all(widths[axis].max() < extent for axis, (extent, _) in enumerate(windows(pool), start=1))
    return narrow and pool.options["padding"] == "VALID" and not widths[[0, 3]].any()
