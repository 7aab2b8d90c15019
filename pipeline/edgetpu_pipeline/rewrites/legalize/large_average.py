"""The mean of a large map, in two steps.

    MEAN(x of 256x128), or a pool as large as x  ->   MEAN(AVERAGE_POOL_2D(x, 8x4, stride 8x4))

A side that has no fitting divisor is padded with zeros, and the result is scaled up to compensate.
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.graph.qparams import span
from edgetpu_pipeline.rewrites.arithmetic import is_real
from edgetpu_pipeline.rewrites.axes import is_feature_map, reduced_axes, windows
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_LARGEST_WINDOW = 42  # That is seen to map.
_SIDE_AFTER_POOLING = 32


@rewrite(
    "large-average", "A mean of so many values maps only in steps.", ["MEAN", "AVERAGE_POOL_2D"], for_unmapped=True
)
def large_average(op: Operator, graph: Draft) -> Edit | None:
    x, y = op.input(0), op.output
    if not (is_real(x) and is_feature_map(x) and averages_the_map(op)):
        return None
    rows, columns = (_window(side) for side in x.shape[1:3])
    if rows == columns == 1:
        return None
    new = Edit(op)
    padded = new.pad(x, [(0, 0), (0, -x.shape[1] % rows), (0, -x.shape[2] % columns), (0, 0)])
    pooled = new.pool("AVERAGE_POOL_2D", padded, (rows, columns), (rows, columns))
    gain = padded.size / x.size
    low, high = span(y)
    mean = new.spanning(y, low / gain, high / gain, (1, 1, 1, y.size))
    new.reduce("MEAN", pooled, (1, 2), out=mean)
    return new.copy(mean if gain == 1 else new.scaled(mean, gain, new.like(y, mean.shape)), y)


def averages_the_map(op: Operator) -> bool:
    if op.kind == "MEAN":
        axes = reduced_axes(op) or ()
        return op.output.size == op.input(0).shape[3] and not {0, 3} & set(axes)
    extents = tuple(extent for extent, _ in windows(op))
    return extents == op.input(0).shape[1:3] and op.output.shape[1:3] == (1, 1) and op.activation == "NONE"


def _window(side: int) -> int:
    """The smallest window that leaves a short side, one that divides it if possible."""
    smallest = min(-(-side // _SIDE_AFTER_POOLING), _LARGEST_WINDOW)
    return next((window for window in range(smallest, _LARGEST_WINDOW + 1) if side % window == 0), smallest)
