"""Copies of a tensor are concatenated.

    TILE(x, [1, 1, 3, 1])               ->   CONCATENATION(x, x, x, axis 2)
    RESIZE_BILINEAR(x of 1x1, 33x33)    ->   33 copies along the width, then 33 of those along the height

An int8 TILE is newer than the compiler, and a bilinear resize by so large a factor is refused.
"""

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.rewrites.arithmetic import is_real
from edgetpu_pipeline.rewrites.axes import map_with_axis, resized
from edgetpu_pipeline.rewrites.cleanup.broadcast import spread_tensor
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_MOST_AT_ONCE = 128  # The most parts that are seen to be joined.


@rewrite(
    "copies",
    "Copies are proven to map as a concatenation.",
    ["TILE", "BROADCAST_TO", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"],
    for_unmapped=True,
)
def copies(op: Operator, graph: Draft) -> Edit | None:
    x, y = op.input(0), op.output
    if not is_real(x) or x.is_constant or not (op.kind == "TILE" or spread_tensor(op)):
        return None
    new = Edit(op)
    x = new.shaped(x, (1,) * (y.rank - x.rank) + x.shape)
    for axis in reversed(range(y.rank)):
        if (count := y.shape[axis] // x.shape[axis]) > 1:
            view, place = map_with_axis(x.shape, axis)
            x = new.shaped(_repeated(new.shaped(x, view), count, place, new), resized(x.shape, axis, y.shape[axis]))
    return new.copy(x, y)


def _repeated(x: Tensor, count: int, axis: int, new: Edit) -> Tensor:
    if count <= _MOST_AT_ONCE:
        return new.concat([x] * count, axis)
    half = _repeated(x, count // 2, axis, new)
    return new.concat([half, half, *[x] * (count % 2)], axis)
