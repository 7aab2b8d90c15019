"""A clamp from 0 to some top is a ReLU6 at another scale.

    RELU_0_TO_1(x)         ->   MUL(MUL(x, 6, RELU6), 1/6)
    MINIMUM(RELU(x), top)  ->   MUL(MUL(x, 6 / top, RELU6), top / 6)
    MINIMUM(a, b)          ->   -MAXIMUM(-a, -b)

The last MUL changes the scale and keeps the levels, so it loses nothing in 8 bits.
"""

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.kinds import CLAMPS
from edgetpu_pipeline.rewrites.arithmetic import is_real, lower_bound, uniform, with_constant
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite(
    "clamps",
    "A ReLU6 that is fused into a MUL is proven to map.",
    ["RELU_0_TO_1", "RELU6", "RELU_N1_TO_1", "MINIMUM"],
    for_unmapped=True,
)
def clamps(op: Operator, graph: Draft) -> Edit | None:
    if not is_real(op.output):
        return None
    new = Edit(op)
    if op.kind in CLAMPS:
        new.binary("MUL", op.input(0), 1.0, op.output, activation=op.kind)
    elif from_zero := _from_zero(op, graph):
        x, top = from_zero
        new.scaled(new.binary("MUL", x, 6 / top, activation="RELU6"), top / 6, op.output)
    else:
        a, b = (-tensor.values if tensor.is_constant else new.scaled(tensor, -1) for tensor in op.operands)
        new.scaled(new.binary("MAXIMUM", a, b), -1, op.output)
    return new


def _from_zero(op: Operator, graph: Draft) -> tuple[Tensor, float] | None:
    """The tensor that is clamped from 0 to a top, and that top."""
    if op.kind == "RELU_0_TO_1":
        return op.input(0), 1.0
    if not (operands := with_constant(op)) or (top := uniform(operands[1]) or 0) <= 0:
        return None
    x = operands[0]
    if x.shape != op.output.shape or lower_bound(x, graph) < 0:
        return None
    return (relu.input(0) if (relu := graph.producer(x, "RELU")) else x), top
