"""Kernels that copy or compare stored values need one scale and zero point on all sides, or they fail to prepare.

    before:  a (0.1), b (0.2) -> CONCATENATION -> y (0.2)
    after:   a -> QUANTIZE (0.2), b -> CONCATENATION -> y

    before:  x (0.1) -> MAX_POOL_2D -> y (0.05)
    after:   x -> MAX_POOL_2D (0.1) -> QUANTIZE -> y

A few kernels dictate the grid of their result, and are mended in the second way.
"""

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.qparams import is_8_bit, qparams_of_unary, same_qparams
from edgetpu_pipeline.rewrites.draft import Draft
from edgetpu_pipeline.rewrites.edit import Edit
from edgetpu_pipeline.rewrites.engine import rewrite

_JOINING = ("CONCATENATION", "PACK", "MAXIMUM", "MINIMUM")
_COPYING = (
    *("AVERAGE_POOL_2D", "MAX_POOL_2D", "REDUCE_MAX", "REDUCE_MIN", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
    *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SPACE_TO_DEPTH", "DEPTH_TO_SPACE", "PAD", "MIRROR_PAD"),
    *("SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "UNPACK"),
)
_DICTATING = ("LOGISTIC", "SOFTMAX", "TANH")


@rewrite("disagreeing-inputs", "Tensors that are joined or compared must share a scale and zero point.", _JOINING)
def disagreeing_inputs(op: Operator, graph: Draft) -> Edit | None:
    if not all(map(is_8_bit, (*op.operands, op.output))) or all(same_qparams(x, op.output) for x in op.operands):
        return None
    if op.kind == "CONCATENATION" and all(x.dtype == "uint8" for x in (*op.operands, op.output)):
        return None  # This kernel rescales by itself, and it maps.
    edit = Edit(op)
    return edit.add(op.but(inputs=tuple(edit.with_qparams_of(x, op.output) for x in op.operands)))


@rewrite("disagreeing-output", "The kernel cannot give its result on the grid asked for.", _COPYING + _DICTATING)
def disagreeing_output(op: Operator, graph: Draft) -> Edit | None:
    x = op.input(1 if op.kind == "SPLIT" else 0)
    if not is_8_bit(x) or (op.kind == "SOFTMAX" and x.dtype == "uint8"):
        return None
    required = x.but(quantization=qparams_of_unary(op.kind, x))
    edit = Edit(op)
    wrong = [y for y in op.outputs if y.dtype == x.dtype and y.is_quantized and not same_qparams(y, required)]
    if not wrong:
        return None
    right: dict[Tensor, Tensor] = {y: edit.like(required, y.shape) for y in wrong}
    edit.add(op.substitute(right))
    for y in wrong:
        edit.unary("QUANTIZE", right[y], y)
    return edit
