"""A clamp gives the same result after quantization as before it, and on integers it is often free.

QUANTIZE(RELU6(x))                ->   RELU6(QUANTIZE(x))
RELU(x whose range starts at 0)   ->   x
RELU(CONV_2D(x))                  ->   CONV_2D(x, activation RELU)
"""

import numpy as np

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.kinds import CLAMPS
from edgetpu_pipeline.graph.qparams import ACTIVATION_SPANS, Span, is_8_bit, same_qparams
from edgetpu_pipeline.rewrites.cleanup.activations import HOSTS, clamp_of
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite
from edgetpu_pipeline.rewrites.qdq.operands import rounded_by

CLAMPING = (*CLAMPS, "MAXIMUM", "MINIMUM")


@rewrite("clamp-on-steps", "A clamp can work on the integers.", ["QUANTIZE"])
def clamp_on_integers(op: Operator, graph: Draft) -> Edit | None:
    if not (clamp := rounded_by(op, graph, *CLAMPING)) or not clamp_of(clamp):
        return None
    edit = Edit(op)
    stored = {x: edit.with_qparams_of(x, op.output) for x in clamp.operands}
    return edit.add(clamp.substitute(stored).but(outputs=op.outputs))


@rewrite("free-clamp", "The tensor's range, or the operator before it, does the work of the clamp.", CLAMPING)
def free_clamp(op: Operator, graph: Draft) -> Edit | None:
    if not (is_8_bit(y := op.output) and (clamp := clamp_of(op)) and same_qparams(x := clamp[0], y)):
        return None
    wanted = _quantized_bounds(clamp[1], y)
    if wanted == _quantized_bounds(ACTIVATION_SPANS["NONE"], y):
        return Edit(op).forward(y, x)
    host = graph.private_producer(x, *HOSTS)
    if host is None:
        return None
    held = _quantized_bounds(ACTIVATION_SPANS[host.activation], y)
    both = (max(wanted[0], held[0]), min(wanted[1], held[1]))
    name = next((name for name, bounds in ACTIVATION_SPANS.items() if _quantized_bounds(bounds, y) == both), None)
    return Edit(op).add(host.with_options(fused_activation_function=name).but(outputs=(y,))) if name else None


def _quantized_bounds(bounds: Span, y: Tensor) -> tuple[int, int]:
    low, high = y.stored(np.array(bounds)).tolist()
    return low, high
