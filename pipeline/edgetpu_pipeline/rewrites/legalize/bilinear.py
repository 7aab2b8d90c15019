"""A bilinear resize by whole factors is a nearest-neighbour one, blurred over one block.

    RESIZE_BILINEAR(x, 2 times)  ->   DEPTHWISE_CONV_2D(nearest(x with its edges repeated), [1, 2, 1] x [1, 2, 1] / 16)
    RESIZE_BILINEAR(x, a half)   ->   AVERAGE_POOL_2D(x, 2x2, stride 2)

With aligned corners this holds where the gaps between pixels are divided evenly, as from 33 to 129.
"""

from typing import NamedTuple

import numpy as np

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.rewrites.arithmetic import is_real
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite
from edgetpu_pipeline.rewrites.legalize.nearest import enlarged, thinned, whole_steps
from edgetpu_pipeline.rewrites.legalize.padding import with_border

_LARGEST_KERNEL = 7  # That is seen to map. A longer blur is done for the rows and the columns apart.


class _Blur(NamedTuple):
    """How to make one axis: repeat its edges, enlarge it by `factor`, skip `start` pixels, and filter by `taps`."""

    factor: int
    edges: tuple[int, int]
    start: int
    taps: np.ndarray


@rewrite("bilinear", "Only a doubling of modest size is proven to map.", ["RESIZE_BILINEAR"], for_unmapped=True)
def bilinear(op: Operator, graph: Draft) -> Edit | None:
    x, y = op.input(0), op.output
    if not is_real(x):
        return None
    new = Edit(op)
    if steps := whole_steps(op):
        centred = op.options["half_pixel_centers"]
        rows, columns = (2 if centred and step % 2 == 0 else 1 for step in steps)
        return new.copy(thinned(x, [(step - 1) // 2 * centred for step in steps], steps, new, (rows, columns)), y)
    down, across = (_blur(op, axis) for axis in (1, 2))
    if down is None or across is None:
        return None
    x = with_border(x, [(0, 0), down.edges, across.edges], "edge", new)
    x = enlarged(x, (down.factor, across.factor), graph, new)
    needed = [
        range(b.start, b.start + size + len(b.taps) - 1) for b, size in zip((down, across), y.shape[1:3], strict=True)
    ]
    x = new.sliced(x, [range(x.shape[0]), *needed, range(x.shape[3])])
    kernel = np.outer(down.taps, across.taps)
    if max(kernel.shape) > _LARGEST_KERNEL:
        x, kernel = _filtered(x, down.taps[:, None], new), across.taps[None, :]
    _filtered(x, kernel, new, y)
    return new


def _blur(op: Operator, axis: int) -> _Blur | None:
    aligned = op.options["align_corners"]
    before, after = op.input(0).shape[axis] - aligned, op.output.shape[axis] - aligned
    if not before or after % before:
        return None
    factor = after // before
    box = np.ones(factor) / factor
    if not op.options["half_pixel_centers"]:
        return _Blur(factor, (0, 0 if aligned else 1), 0, box)
    return _Blur(factor, (1, 1), factor - factor // 2, box if factor % 2 else np.convolve(box, [0.5, 0.5]))


def _filtered(x: Tensor, kernel: np.ndarray, new: Edit, out: Tensor | None = None) -> Tensor:
    weights = new.weights(np.tile(kernel[None, :, :, None], x.shape[3]), x, axis=3)
    return new.conv(x, weights, depthwise=True, padding="VALID", out=out)
