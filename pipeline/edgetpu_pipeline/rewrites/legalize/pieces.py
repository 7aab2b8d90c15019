"""A transpose or a resize that is too large is done in pieces.

    TRANSPOSE(x)  ->   CONCATENATION(TRANSPOSE(x[:, :20]), TRANSPOSE(x[:, 20:]))
    RESIZE(x)     ->   CONCATENATION(RESIZE(x[..., :64]), RESIZE(x[..., 64:]))

The fewest pieces that all map are taken. The slices and the concatenation must map too.
"""

import itertools

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.axes import along, order_of, resized
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_MOST_PIECES = 16
# Thinner pieces would pass the limit on elements, but with a height and a width that no resize is seen to have.
_FEWEST_RESIZED_CHANNELS = 32


@rewrite(
    "pieces",
    "The operator maps at a smaller size.",
    ["TRANSPOSE", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"],
    for_unmapped=True,
)
def pieces(op: Operator, graph: Draft) -> Edit | None:
    x = op.input(0)
    if order := order_of(op):
        axis = max(range(x.rank - 1), key=lambda each: x.shape[each])
        place, most = order.index(axis), x.shape[axis]
    else:
        axis, place, most = x.rank - 1, x.rank - 1, x.shape[-1] // _FEWEST_RESIZED_CHANNELS
    for count in range(2, min(most, _MOST_PIECES) + 1):
        new = _in_pieces(op, axis, place, count)
        if graph.maps(*new.operators):
            return new
    return None


def _in_pieces(op: Operator, axis: int, place: int, count: int) -> Edit:
    """Cut the input along `axis`, which is the result's axis `place`."""
    new, x = Edit(op), op.input(0)
    parts = []
    for start, stop in itertools.pairwise(x.shape[axis] * cut // count for cut in range(count + 1)):
        parts.append(new.like(op.output, resized(op.output.shape, place, stop - start)))
        new.add(op.substitute({x: new.sliced(x, along(x, axis, range(start, stop))), op.output: parts[-1]}))
    return new.joined(parts, place, op.output)
