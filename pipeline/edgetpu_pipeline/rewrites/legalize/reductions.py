"""A reduction over other axes than a feature map's height and width, step by step.

    MEAN(x, the last axis)            ->   CONV_2D(x, 1x1 weights that are all 1 / channels)
    MEAN(x of 1xHxWxGxC, [1, 2, 4])   ->   the mean over H and W of 1xHxWx(G*C), then that convolution

Layer norm needs the first, and group norm the second. A mean over channels is documented to map, but never seen to.
"""

import math
from collections.abc import Sequence

import numpy as np

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.qparams import span
from edgetpu_pipeline.rewrites.arithmetic import is_real
from edgetpu_pipeline.rewrites.axes import as_feature_map, is_feature_map, permute, reduced_axes
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("reductions", "Few reductions are proven to map.", ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"])
def reductions(op: Operator, graph: Draft) -> Edit | None:
    x, y = op.input(0), op.output
    axes = [axis for axis in reduced_axes(op) or () if x.rank and x.shape[axis] > 1]
    if not is_real(x) or reduced_axes(op) is None or not _needs_steps(op, axes, graph):
        return None
    new = Edit(op)
    steps = _steps(axes, x.rank)
    for step in steps:
        count = math.prod(permute(x.shape, step))
        shape = [1 if axis in step else size for axis, size in enumerate(x.shape)]
        reach = count if op.kind == "SUM" else 1
        low, high = span(x)
        like = y if step is steps[-1] else new.spanning(x, low * reach, high * reach)
        x = new.shaped(_reduced(op.kind, x, step, like, new), shape)
    return new.copy(x, y)


def _needs_steps(op: Operator, axes: Sequence[int], graph: Draft) -> bool:
    x = op.input(0)
    if op.kind == "MEAN" and x.rank - 1 in axes:
        return True
    is_plain = (
        is_feature_map(x) and op.output.rank <= 4 and len(_steps(axes, 4)) == 1 and 0 not in (reduced_axes(op) or ())
    )
    return not graph.maps(op) and not is_plain


def _steps(axes: Sequence[int], rank: int) -> list[list[int]]:
    """Neighbouring axes are reduced together, except for the last."""
    steps: list[list[int]] = []
    for axis in axes:
        if steps and steps[-1][-1] == axis - 1 and axis != rank - 1:
            steps[-1].append(axis)
        else:
            steps.append([axis])
    return steps


def _reduced(kind: str, x: Tensor, axes: Sequence[int], like: Tensor, new: Edit) -> Tensor:
    before, inner, after = math.prod(x.shape[: axes[0]]), permute(x.shape, axes), math.prod(x.shape[axes[-1] + 1 :])
    if axes[0] == x.rank - 1:
        x, reduced = new.shaped(x, as_feature_map(x.shape)), [3]
    elif before == 1:
        x, reduced = new.shaped(x, as_feature_map((*inner, after))), [1, 2]
    else:
        x, reduced = new.shaped(x, (1, before, math.prod(inner), after)), [2]
    out = new.like(like, [1 if axis in reduced else size for axis, size in enumerate(x.shape)])
    if reduced != [3] or kind not in ("MEAN", "SUM"):
        return new.reduce(kind, x, reduced, out=out)
    weights = np.full((1, 1, 1, x.shape[3]), 1 / x.shape[3] if kind == "MEAN" else 1.0)
    return new.conv(x, new.weights(weights, x), out=out)
