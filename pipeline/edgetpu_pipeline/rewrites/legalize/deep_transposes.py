"""A transpose of more than three long axes becomes one or more of three.

    TRANSPOSE(x of 1x8x8x3x85, [0, 3, 1, 2, 4])  ->   RESHAPE(TRANSPOSE(RESHAPE(x, 1x64x3x85), [0, 2, 1, 3]))

Axes that move together are merged. If more than three are left, they are brought to the front one by one.
"""

import math
from collections.abc import Sequence

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.arithmetic import is_real
from edgetpu_pipeline.rewrites.axes import Order, is_feature_map, order_of, permute
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("deep-transposes", "Only three axes may be longer than 1.", ["TRANSPOSE"], for_unmapped=True)
def deep_transposes(op: Operator, graph: Draft) -> Edit | None:
    x, order = op.input(0), order_of(op)
    if not order or not is_real(x) or x.rank < 4 or (is_feature_map(x) and is_feature_map(op.output)):
        return None
    sizes, order = _merged(x.shape, order)
    new = Edit(op)
    if len(order) <= 3:
        units = 4 - len(order)
        x = new.permuted(new.shaped(x, (1,) * units + sizes), (*range(units), *(axis + units for axis in order)))
        return new.copy(x, op.output)
    standing = list(range(len(order)))
    for axis in reversed(order[: _misplaced(order)]):
        at = standing.index(axis)
        before, after = (math.prod(permute(sizes, axes)) for axes in (standing[:at], standing[at + 1 :]))
        x = new.permuted(new.shaped(x, (1, before, sizes[axis], after)), (0, 2, 1, 3))
        standing.insert(0, standing.pop(at))
    return new.copy(x, op.output)


def _merged(shape: Sequence[int], order: Order) -> tuple[tuple[int, ...], Order]:
    """The same transpose, with no axes of size 1, and with neighbours that stay neighbours as one axis."""
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    blocks: list[list[int]] = []
    for axis in (axis for axis in order if axis in long_axes):
        if blocks and long_axes.index(axis) == long_axes.index(blocks[-1][-1]) + 1:
            blocks[-1].append(axis)
        else:
            blocks.append([axis])
    as_stored = sorted(blocks)
    return tuple(math.prod(permute(shape, block)) for block in as_stored), tuple(map(as_stored.index, blocks))


def _misplaced(order: Order) -> int:
    """How many of the first axes must move, for the rest to be in order already."""
    return next(count for count in range(len(order)) if list(order[count:]) == sorted(order[count:]))
