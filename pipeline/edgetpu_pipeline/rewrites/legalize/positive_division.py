"""Division by a tensor that is positive in every sample, although its operators do not prove that.

    DIV(x, d)  ->   r = RSQRT(d); MUL(MUL(x, r), r)

Linear attention, as in EfficientViT, divides so. This counts as an approximation, because the samples may not show
all that the divisor can be. In 8 bits, a divisor below zero is then clipped to zero.
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite
from edgetpu_pipeline.rewrites.legalize.division import by_two_roots
from edgetpu_pipeline.rewrites.measure import real_outputs


@rewrite("positive-division", "DIV does not map, and the divisor is positive in the samples.", ["DIV"], exact=False)
def positive_division(op: Operator, graph: Draft) -> Edit | None:
    divisor = op.input(1)
    if divisor.is_constant or divisor.dtype != "float32" or not len(graph.feeds):
        return None
    try:
        results = real_outputs(graph.frozen().between(graph.inputs, [divisor]), graph.feeds)
        is_positive = all(values.min() > 0 for (values,) in results)
    except (RuntimeError, ValueError):
        return None  # Later stages name the operator at fault.
    return by_two_roots(op) if is_positive else None
