"""A clamp moves into the operator before it, which saves a tensor and keeps all 256 levels for the unclamped range.

    RELU6(CONV_2D(x))           ->   CONV_2D(x, activation RELU6)
    MINIMUM(RELU(ADD(a, b)), 6) ->   ADD(a, b, activation RELU6)

Two clamps in a row become one, if TFLite has a name for it.
"""

import numpy as np

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.kinds import CLAMPS, CONVOLUTIONS
from edgetpu_pipeline.graph.qparams import ACTIVATION_SPANS, Span
from edgetpu_pipeline.rewrites.arithmetic import AFFINE, uniform, with_constant
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

# Pools, concatenations and transposed convolutions can hold an activation too, but then they do not map.
HOSTS = (*CONVOLUTIONS, "FULLY_CONNECTED", *AFFINE)


@rewrite("activations", "A fused activation costs nothing and loses less in 8 bits.", [*CLAMPS, "MAXIMUM", "MINIMUM"])
def activations(op: Operator, graph: Draft) -> Edit | None:
    if op.output.dtype != "float32" or not (clamp := clamp_of(op)):
        return None
    x, (low, high) = clamp
    host = graph.private_producer(x, *HOSTS, *CLAMPS)
    if host is None:
        return None
    inner_low, inner_high = ACTIVATION_SPANS[host.kind if host.kind in CLAMPS else host.activation]
    both = (max(low, inner_low), min(high, inner_high))
    name = next((name for name, span in ACTIVATION_SPANS.items() if span == both), None)
    if name is None:
        return None
    fused = host.but(kind=name) if host.kind in CLAMPS else host.with_options(fused_activation_function=name)
    return Edit(op).add(fused.but(outputs=op.outputs))


def clamp_of(op: Operator) -> tuple[Tensor, Span] | None:
    """What an operator clamps, and between which bounds."""
    if op.kind in CLAMPS:
        return op.input(0), ACTIVATION_SPANS[op.kind]
    operands = with_constant(op) if op.kind in ("MAXIMUM", "MINIMUM") else None
    if not operands or operands[0].shape != op.output.shape or (bound := uniform(operands[1])) is None:
        return None
    return operands[0], (bound, np.inf) if op.kind == "MAXIMUM" else (-np.inf, bound)
