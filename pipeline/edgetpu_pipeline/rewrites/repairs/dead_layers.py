"""A layer that gave only zeros in calibration gets a scale near 1e-9, which overflows the kernels' arithmetic.

The bound of its activation, in LSB, exceeds int32. The output's range ends far below it, so the bound is dropped.

    before:  CONV_2D (RELU6) -> y (1e-9)
    after:   CONV_2D (RELU) -> y (1e-9)

A sum cannot be scaled up to so fine a scale by one operator.

    before:  a (0.1), b (0.1) -> ADD -> y (1e-9)
    after:   a, b -> ADD (8e-7) -> QUANTIZE -> y (1e-9)
"""

from edgetpu_pipeline.graph import Operator, Quantization
from edgetpu_pipeline.graph.qparams import is_8_bit
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_LARGEST_BOUND = 2**30
_BOUNDS = {"RELU6": (6.0, "RELU"), "RELU_N1_TO_1": (1.0, "NONE")}  # Each with the activation that lacks the bound.
_LARGEST_SUM_RATIO = 2**18  # ADD and SUB abort from 2**19.


@rewrite("dead-activation", "A dead layer's tiny scale overflows the bound of its activation.")
def dead_activation(op: Operator, graph: Draft) -> Edit | None:
    bounded = "RELU6" if op.kind == "RELU6" else op.activation
    if bounded not in _BOUNDS or not (is_8_bit(op.output) and op.output.quantization):
        return None
    bound, unbounded = _BOUNDS[bounded]
    if bound / op.output.quantization.scale < _LARGEST_BOUND:
        return None
    if op.kind == "RELU6":
        return Edit(op).add(op.but(kind="RELU"))
    return Edit(op).add(op.with_options(fused_activation_function=unbounded))


@rewrite("dead-sum", "A dead layer's tiny scale is out of reach of its inputs' scales.", ["ADD", "SUB"])
def dead_sum(op: Operator, graph: Draft) -> Edit | None:
    qparams = op.output.quantization
    if not (qparams and all(map(is_8_bit, (*op.operands, op.output)))):
        return None
    coarsest = max(x.quantization.scale for x in op.operands if x.quantization)
    if coarsest / qparams.scale < _LARGEST_SUM_RATIO:
        return None
    edit = Edit(op)
    reachable = Quantization.of(2 * coarsest / _LARGEST_SUM_RATIO, qparams.zero_point)
    total = edit.like(op.output).but(quantization=reachable)
    edit.add(op.but(outputs=(total,))).unary("QUANTIZE", total, op.output)
    return edit
