"""A nearest-neighbour resize by whole factors, from plain doublings or from a convolution that copies.

    RESIZE_NEAREST_NEIGHBOR(x, 4 times)    ->   two doublings
    RESIZE_NEAREST_NEIGHBOR(x, 3 times)    ->   TRANSPOSE_CONV(x, 3x3, stride 3); so too a doubling that is too large
    RESIZE_NEAREST_NEIGHBOR(x, a third)    ->   AVERAGE_POOL_2D(x, 1x1, stride 3)

A size that falls a little short of a whole factor, such as 25 from 13, is enlarged and then cropped.
"""

from collections.abc import Sequence

import numpy as np

from edgetpu_pipeline.graph import Builder, Operator, Tensor
from edgetpu_pipeline.rewrites.arithmetic import is_real
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

# Copying costs weights in proportion to the square of the channels, so it is done for this many at a time.
_COPIED_AT_ONCE = 64


@rewrite("nearest", "Only a doubling of modest size is proven to map.", ["RESIZE_NEAREST_NEIGHBOR"], for_unmapped=True)
def nearest(op: Operator, graph: Draft) -> Edit | None:
    x, new = op.input(0), Edit(op)
    if not is_real(x):
        return None
    if (rows := _as_repeats(op, 1)) and (columns := _as_repeats(op, 2)):
        large = enlarged(x, (rows[0], columns[0]), graph, new)
        return new.copy(new.sliced(large, [range(x.shape[0]), rows[1], columns[1], range(x.shape[3])]), op.output)
    if not (steps := whole_steps(op)):
        return None
    starts = [step // 2 if op.options["half_pixel_centers"] else 0 for step in steps]
    return new.copy(thinned(x, starts, steps, new), op.output)


def _as_repeats(op: Operator, axis: int) -> tuple[int, range] | None:
    """How often to repeat each pixel along an axis, and which part of that to keep, to pick what the kernel picks."""
    aligned = op.options["align_corners"]
    before, after = op.input(0).shape[axis], op.output.shape[axis]
    scale = np.float32((before - aligned) / max(after - aligned, 1))
    places = (np.arange(after, dtype=np.float32) + np.float32(op.options["half_pixel_centers"] / 2)) * scale
    picks = np.minimum(np.floor(places + np.float32(aligned / 2)), before - 1)
    factor = -(-after // before)
    crops = (range(start, start + after) for start in range(factor * before - after + 1))
    return next(((factor, crop) for crop in crops if (np.array(crop) // factor == picks).all()), None)


def enlarged(x: Tensor, factors: tuple[int, int], graph: Draft, new: Edit) -> Tensor:
    """`x` with each pixel repeated."""
    while factors[0] % 2 == factors[1] % 2 == 0:
        doubling = Builder(new.origin)
        doubled = doubling.resize("RESIZE_NEAREST_NEIGHBOR", x, (2 * x.shape[1], 2 * x.shape[2]))
        if not graph.maps(*doubling.operators):
            break
        new.add(*doubling.operators)
        x, factors = doubled, (factors[0] // 2, factors[1] // 2)
    if factors == (1, 1):
        return x
    parts = []
    for first in range(0, x.shape[3], _COPIED_AT_ONCE):
        part = new.slice(x, 3, first, min(first + _COPIED_AT_ONCE, x.shape[3]))
        copies = np.tile(np.eye(part.shape[3])[:, None, None, :], (1, *factors, 1))
        parts.append(new.transpose_conv(part, new.weights(copies, x), stride=factors))
    return new.concat(parts, 3)


def whole_steps(resize: Operator) -> tuple[int, int] | None:
    """The factors by which a resize shrinks, if they are whole."""
    (_, height, width, _), (_, new_height, new_width, _) = resize.input(0).shape, resize.output.shape
    if height % new_height or width % new_width or resize.options["align_corners"]:
        return None
    return height // new_height, width // new_width


def thinned(
    x: Tensor, starts: Sequence[int], steps: tuple[int, int], new: Edit, window: tuple[int, int] = (1, 1)
) -> Tensor:
    """The mean of a small window at every few pixels."""
    x = new.sliced(x, [range(x.shape[0]), *map(range, starts, x.shape[1:3]), range(x.shape[3])])
    return new.pool("AVERAGE_POOL_2D", x, window, steps)
