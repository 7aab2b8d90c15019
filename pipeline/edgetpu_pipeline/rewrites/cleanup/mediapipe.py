"""MediaPipe's transposed convolution with a bias becomes the builtin one, which has since gained a bias.

    Convolution2DTransposeBias(x, weights, bias)  ->   TRANSPOSE_CONV(shape, weights, x, bias)

No stock interpreter has the custom operator, so such a model could neither be calibrated nor compiled.
"""

import struct

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_PARAMETERS = struct.Struct("<3i")  # Padding, stride along the width, stride along the height.
_PADDINGS = {1: "SAME", 2: "VALID"}


@rewrite("mediapipe-transposed-convolution", "Only MediaPipe knows this custom operator.", ["CUSTOM"])
def mediapipe_transposed_convolution(op: Operator, graph: Draft) -> Edit | None:
    if op.custom_code != "Convolution2DTransposeBias" or len(op.custom_options) < _PARAMETERS.size:
        return None
    padding, stride_w, stride_h = _PARAMETERS.unpack_from(op.custom_options)
    if padding not in _PADDINGS:
        return None
    x, weights, bias = op.operands
    new = Edit(op)
    new.transpose_conv(x, weights, bias, stride=(stride_h, stride_w), padding=_PADDINGS[padding], out=op.output)
    return new
