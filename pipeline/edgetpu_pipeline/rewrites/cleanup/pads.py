"""A PAD joins the PAD after it, or becomes the SAME padding of the window after it.

    CONV_2D(PAD(x, 1 on each side), 3x3, VALID)  ->   CONV_2D(x, 3x3, SAME)

Under SAME a max pool ignores the border, which is the same as a border of zeros only if no value is negative.
"""

import numpy as np

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.kinds import CONVOLUTIONS
from edgetpu_pipeline.rewrites.arithmetic import lower_bound
from edgetpu_pipeline.rewrites.axes import same_padding, windows
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("pads", "The next operator can do the padding.", ["PAD", *CONVOLUTIONS, "MAX_POOL_2D"])
def pads(op: Operator, graph: Draft) -> Edit | None:
    pad = graph.producer(op.input(0), "PAD")
    if pad is None or (widths := pad.input(1).data) is None:
        return None
    x = pad.input(0)
    if x.is_quantized and x.quantization != pad.output.quantization:
        return None
    new = Edit(op)
    if op.kind == "PAD":
        if op.input(1).data is None:
            return None
        new.pad(x, (widths + op.input(1).data).tolist(), op.output)
        return new
    if not pads_as_same(op, x, widths) or (op.kind == "MAX_POOL_2D" and not lower_bound(x, graph) >= 0):
        return None
    return new.add(op.with_input(0, x).with_options(padding="SAME"))


def pads_as_same(window: Operator, x: Tensor, widths: np.ndarray) -> bool:
    """Whether a VALID window on `x` padded by `widths` sees what it would see on `x` under SAME."""
    if window.options["padding"] != "VALID" or widths[[0, 3]].any():
        return False
    return all(
        widths[axis, 0] == same_padding(x.shape[axis], extent, stride)[0]
        and window.output.shape[axis] == -(-x.shape[axis] // stride)
        for axis, (extent, stride) in enumerate(windows(window), start=1)
    )
