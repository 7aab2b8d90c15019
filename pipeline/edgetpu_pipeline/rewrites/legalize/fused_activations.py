"""An activation that keeps its operator from mapping becomes an operator of its own.

    TRANSPOSE_CONV(x, activation RELU)  ->   RELU(TRANSPOSE_CONV(x))

In a quantized graph the result's range usually ends where the clamp does, and then the clamp is simply dropped.
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.graph.kinds import CLAMPS
from edgetpu_pipeline.graph.qparams import ACTIVATION_SPANS, span
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_HOSTS = ("TRANSPOSE_CONV", "AVERAGE_POOL_2D", "MAX_POOL_2D", "CONCATENATION")


@rewrite("fused-activations", "This operator maps only with no fused activation.", _HOSTS, for_unmapped=True)
def fused_activations(op: Operator, graph: Draft) -> Edit | None:
    if op.activation not in CLAMPS:
        return None
    new, y = Edit(op), op.output
    bare = op.with_options(fused_activation_function="NONE")
    (low, high), (lowest, highest) = span(y), ACTIVATION_SPANS[op.activation]
    if y.is_quantized and y.quantization and max(lowest - low, high - highest) < y.quantization.scale / 2:
        return new.add(bare)
    unclamped = new.like(y)
    new.add(bare.but(outputs=(unclamped,))).unary(op.activation, unclamped, y)
    return new
