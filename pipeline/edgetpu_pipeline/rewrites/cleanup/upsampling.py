"""Rows that are repeated, and then columns, are one resize.

RESIZE_NEAREST_NEIGHBOR(RESIZE_NEAREST_NEIGHBOR(x, 2H x W), 2H x 2W)  ->   RESIZE_NEAREST_NEIGHBOR(x, 2H x 2W)
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.draft import Draft
from edgetpu_pipeline.rewrites.edit import Edit
from edgetpu_pipeline.rewrites.engine import rewrite


@rewrite("upsampling", "One resize repeats both the rows and the columns.", ["RESIZE_NEAREST_NEIGHBOR"])
def upsampling(op: Operator, graph: Draft) -> Edit | None:
    earlier = graph.private_producer(op.input(0), op.kind)
    if earlier is None or not (first := whole_factors(earlier)) or not (second := whole_factors(op)):
        return None
    if any(min(pair) > 1 for pair in zip(first, second, strict=True)):
        return None
    return Edit(op).add(op.with_input(0, earlier.input(0)).with_options(align_corners=False))


def whole_factors(resize: Operator) -> tuple[int, int] | None:
    """The factors of a resize that makes each pixel a block of pixels."""
    (_, height, width, _), (_, new_height, new_width, _) = resize.input(0).shape, resize.output.shape
    factors = new_height // height, new_width // width
    # With aligned corners, the blocks at the edges are smaller from a factor of 3 on.
    uneven = resize.options["align_corners"] and max(factors) > 2
    return None if new_height % height or new_width % width or uneven else factors
