"""Picking at constant indices, by slices or by a convolution.

    GATHER(x, [0, 1, 2, 7, 8])        ->   CONCATENATION(x[0:3], x[7:9])
    GATHER(x, scattered channels)     ->   CONV_2D(x, 1x1 weights that only copy)

REVERSE_V2 is such a pick too.
"""

from collections.abc import Sequence

import numpy as np

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.rewrites.arithmetic import is_real
from edgetpu_pipeline.rewrites.axes import along, as_feature_map, axis_of, integers, map_with_axis, resized
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_FEW_SLICES = 4
_MOST_SLICES = 256
_MOST_COPYING_WEIGHTS = 1 << 20


@rewrite("gather", "GATHER does not map; slices and convolutions do.", ["GATHER", "REVERSE_V2"], for_unmapped=True)
def gather(op: Operator, graph: Draft) -> Edit | None:
    x, axis = op.input(0), axis_of(op)
    if op.computed_inputs != (x,) or axis is None or not is_real(x) or op.options.get("batch_dims"):
        return None
    every = range(x.shape[axis])
    if op.kind == "REVERSE_V2" and op.input(1).size > 1:
        return None
    indices = [every[at] for at in integers(op.input(1)) or ()] if op.kind == "GATHER" else every[::-1]
    if not indices or (len(_runs(indices)) > _MOST_SLICES and not _suits_convolution(x, indices, axis)):
        return None
    new = Edit(op)
    return new.copy(picked(x, indices, axis, new), op.output)


def picked(x: Tensor, indices: Sequence[int], axis: int, new: Edit) -> Tensor:
    """The elements at `indices` on one axis."""
    shape, runs = resized(x.shape, axis, len(indices)), _runs(indices)
    if len(runs) > _FEW_SLICES and _suits_convolution(x, indices, axis):
        x = new.shaped(x, as_feature_map(x.shape))
        copies = np.zeros((len(indices), 1, 1, x.shape[3]), np.float32)
        copies[np.arange(len(indices)), 0, 0, list(indices)] = 1
        result = new.like(x, resized(x.shape, 3, len(indices)))
        return new.shaped(new.conv(x, new.weights(copies, x), out=result), shape)
    view, axis = map_with_axis(x.shape, axis)
    x = new.shaped(x, view)
    pieces = {
        run: x if len(run) == x.shape[axis] else new.sliced(x, along(x, axis, run)) for run in dict.fromkeys(runs)
    }
    parts = [pieces[run] for run in runs]
    return new.shaped(new.concat(parts, axis) if len(parts) > 1 else parts[0], shape)


def _suits_convolution(x: Tensor, indices: Sequence[int], axis: int) -> bool:
    return axis == x.rank - 1 and len(indices) * x.shape[axis] <= _MOST_COPYING_WEIGHTS


def _runs(indices: Sequence[int]) -> list[range]:
    runs: list[range] = []
    for index in indices:
        if runs and runs[-1].stop == index:
            runs[-1] = range(runs[-1].start, index + 1)
        else:
            runs.append(range(index, index + 1))
    return runs
