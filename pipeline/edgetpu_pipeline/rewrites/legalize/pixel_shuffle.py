"""A pixel shuffle, and its inverse, as convolutions whose weights only copy.

    DEPTH_TO_SPACE(x, 2)  ->   TRANSPOSE_CONV(x, 2x2, stride 2)
    SPACE_TO_DEPTH(x, 2)  ->   CONV_2D(x, 2x2, stride 2)

DEPTH_TO_SPACE is not in Google's table, and is reported not to compile. The copies are exact in 8 bits too.
"""

import numpy as np

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.arithmetic import is_real
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite(
    "pixel-shuffle",
    "A strided convolution moves the same pixels, and maps.",
    ["DEPTH_TO_SPACE", "SPACE_TO_DEPTH"],
    for_unmapped=True,
)
def pixel_shuffle(op: Operator, graph: Draft) -> Edit | None:
    x, block = op.input(0), op.options["block_size"]
    if not is_real(x):
        return None
    deep = max(x.shape[3], op.output.shape[3])
    copies = np.eye(deep, dtype=np.float32).reshape(deep, block, block, -1)
    new = Edit(op)
    if op.kind == "SPACE_TO_DEPTH":
        new.conv(x, new.weights(copies, x), stride=(block, block), padding="VALID", out=op.output)
    else:
        new.transpose_conv(x, new.weights(copies.swapaxes(0, 3), x), stride=(block, block), out=op.output)
    return new
