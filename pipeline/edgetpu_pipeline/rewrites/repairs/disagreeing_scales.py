"""Kernels that copy or compare stored values need one scale and zero point on all sides, or they fail to prepare.

    before:  a (0.1), b (0.2) -> CONCATENATION -> y (0.2)
    after:   a -> QUANTIZE (0.2), b -> CONCATENATION -> y

    before:  x (0.1) -> MAX_POOL_2D -> y (0.05)
    after:   x -> MAX_POOL_2D (0.1) -> QUANTIZE -> y

A few kernels dictate the qparams of their result, and are mended in the second way. `graph.kernels` has the rules.
"""

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.kernels import KERNELS
from edgetpu_pipeline.graph.qparams import is_8_bit, qparams_of_unary, same_qparams
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_SHARING = [kind for kind, kernel in KERNELS.items() if kernel.shares_qparams]
_DICTATING = [kind for kind, kernel in KERNELS.items() if kernel.output_qparams]
_RESCALING_IN_UINT8 = ("CONCATENATION", "SOFTMAX")  # Their uint8 kernels take any qparams.


@rewrite("disagreeing-inputs", "Tensors that are joined or compared must share a scale and zero point.", _SHARING)
def disagreeing_inputs(op: Operator, graph: Draft) -> Edit | None:
    inputs = _bound_inputs(op)
    if len(inputs) < 2 or not is_8_bit(op.output) or all(same_qparams(x, op.output) for x in inputs):
        return None
    edit = Edit(op)
    return edit.add(op.but(inputs=tuple(edit.with_qparams_of(x, op.output) if x in inputs else x for x in op.operands)))


@rewrite("disagreeing-output", "The kernel cannot give its result this scale and zero point.", _SHARING + _DICTATING)
def disagreeing_output(op: Operator, graph: Draft) -> Edit | None:
    if len(inputs := _bound_inputs(op)) != 1:
        return None
    (x,) = inputs
    required = x.but(quantization=qparams_of_unary(op.kind, x))
    wrong = [y for y in op.outputs if y.dtype == x.dtype and y.is_quantized and not same_qparams(y, required)]
    if not wrong:
        return None
    edit = Edit(op)
    right = {y: edit.like(required, y.shape) for y in wrong}
    edit.add(op.substitute(right))
    for y in wrong:
        edit.unary("QUANTIZE", right[y], y)
    return edit


def _bound_inputs(op: Operator) -> list[Tensor]:
    """The 8-bit operands that the kernel's rule applies to. Indices, shapes and masks are not among them."""
    if op.kind in _RESCALING_IN_UINT8 and all(x.dtype == "uint8" for x in (*op.operands, op.output)):
        return []
    if any(x.is_float or (is_8_bit(x) and x.quantization and x.quantization.per_channel) for x in op.operands):
        return []
    return list(filter(is_8_bit, op.operands))
