"""The same movement of the same tensor is made once.

    f(TRANSPOSE(x, order), TRANSPOSE(x, order))  ->   t = TRANSPOSE(x, order); f(t, t)

Converters repeat these for each reader, and so do other rewrites.
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.axes import integers
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("duplicates", "Another operator has the same result.", ["TRANSPOSE", "RESHAPE", "PAD"])
def duplicates(op: Operator, graph: Draft) -> Edit | None:
    if op.output in graph.outputs or op.computed_inputs != op.inputs[:1]:
        return None
    for other in graph.consumers(op.input(0)):
        if other is not op and other.kind == op.kind and _result(other) == _result(op):
            return Edit(op).forward(op.output, other.output)
    return None


def _result(op: Operator) -> tuple[object, ...]:
    parameters = None if op.kind == "RESHAPE" else integers(op.input(1))
    return op.input(0), parameters, op.output.shape, op.output.quantization
