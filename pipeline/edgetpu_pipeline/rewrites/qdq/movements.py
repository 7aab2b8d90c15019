"""An operator that only moves or picks values gives the same ones on either side of a rounding.

    MAX_POOL_2D(DEQUANTIZE(x))        ->   DEQUANTIZE(MAX_POOL_2D(x))
    QUANTIZE(CONCATENATION(a, b))     ->   CONCATENATION(QUANTIZE(a), QUANTIZE(b))

So each conversion moves up to the operator that computes, or meets another one and cancels.
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.graph.kinds import COPYING, SPLITS
from edgetpu_pipeline.graph.qparams import is_8_bit, same_qparams, span
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite
from edgetpu_pipeline.rewrites.qdq.operands import quantized_source, rounded_by

_MOVING = (*COPYING, "TILE")  # TILE has no int8 kernel in TFLite 2.5, but legalization replaces it.
_AVERAGING = ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")


@rewrite("late-dequantize", "The operator can work on the integers.", [*_MOVING, *SPLITS, "PADV2", "RELU"])
def late_dequantize(op: Operator, graph: Draft) -> Edit | None:
    if op.kind == "PADV2" and not graph.sole_consumer(op.output, "MAX_POOL_2D"):
        return None  # Its border may lie outside the input's range, which only a max pool does not notice.
    return _on_integers(op, graph)


@rewrite(
    "unrounded-average", "An average that the source does not round keeps its input's qparams.", _AVERAGING, exact=False
)
def unrounded_average(op: Operator, graph: Draft) -> Edit | None:
    return None if graph.sole_consumer(op.output, "QUANTIZE") else _on_integers(op, graph)


@rewrite("early-quantize", "The operator can work on the integers.", ["QUANTIZE"])
def early_quantize(op: Operator, graph: Draft) -> Edit | None:
    moving = rounded_by(op, graph, *_MOVING, "PADV2", "SELECT_V2")
    if moving is None or moving.activation != "NONE":
        return None
    edit = Edit(op)
    stored = {x: edit.with_qparams_of(x, op.output) for x in dict.fromkeys(moving.operands) if x.is_float}
    return edit.add(moving.substitute(stored).but(outputs=op.outputs))


@rewrite("repeated-quantize", "One conversion does the work of two.", ["QUANTIZE"])
def repeated_quantize(op: Operator, graph: Draft) -> Edit | None:
    x, y = op.input(0), op.output
    for other in graph.consumers(x) if y not in graph.outputs else ():
        if other is not op and other.kind == "QUANTIZE" and same_qparams(other.output, y):
            return Edit(op).forward(y, other.output)
    before = graph.producer(x, "QUANTIZE")
    return Edit(op).add(op.with_input(0, before.input(0))) if before and _only_changes_type(before) else None


def _only_changes_type(quantize: Operator) -> bool:
    x, y = quantize.input(0), quantize.output
    return is_8_bit(x) and is_8_bit(y) and span(x) == span(y)


def _on_integers(op: Operator, graph: Draft) -> Edit | None:
    reals = [x for x in op.computed_inputs if x.is_float]
    stored = {x: quantized for x in reals if (quantized := quantized_source(x, graph))}
    if not reals or any(x not in stored for x in reals) or op.activation != "NONE":
        return None
    first = stored[reals[0]]
    constants = [x for x in op.operands if x.is_constant and x.is_float]
    if not all(same_qparams(quantized, first) for quantized in stored.values()) or (constants and op.kind != "PADV2"):
        return None
    edit = Edit(op)
    stored |= {x: edit.with_qparams_of(x, first) for x in constants}
    results = {y: edit.like(first, y.shape) for y in op.outputs}
    edit.add(op.substitute(stored | results))
    for y, quantized in results.items():
        edit.unary("DEQUANTIZE", quantized, y)
    return edit
