"""The integers on either side of a float operator."""

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.qparams import is_8_bit, retyped
from edgetpu_pipeline.rewrites.engine import Draft, Edit


def quantized_source(x: Tensor, graph: Draft) -> Tensor | None:
    """The 8-bit activation that `x` is dequantized from."""
    op = graph.producer(x, "DEQUANTIZE")
    return op.input(0) if op and is_8_bit(op.input(0)) and op.computed_inputs else None


def is_rounding(op: Operator) -> bool:
    return op.kind == "QUANTIZE" and op.input(0).is_float and is_8_bit(op.output)


def rounded_by(quantize: Operator, graph: Draft, *kinds: str) -> Operator | None:
    """The float operator whose result goes to `quantize`, and nowhere else."""
    return graph.private_producer(quantize.input(0), *kinds) if is_rounding(quantize) else None


def stored_constant(constant: Tensor) -> Tensor:
    """A float constant that has qparams, as an int8 constant."""
    assert constant.quantization
    return constant.but(dtype="int8", data=constant.quantization.quantize(constant.values, "int8"))


def in_type(x: Tensor, dtype: str, edit: Edit) -> Tensor:
    """`x` in either 8-bit type, with the same real values."""
    other = retyped(x, dtype)
    return other if other is x or x.is_constant else edit.unary("QUANTIZE", x, edit.like(other))


def add_writing(op: Operator, y: Tensor, dtype: str, edit: Edit) -> Edit:
    """Add `op`, which computes in `dtype`, so that its result ends in `y`."""
    result = y if y.dtype == dtype else edit.like(retyped(y, dtype))
    edit.add(op.but(outputs=(result,)))
    if result is not y:
        edit.unary("QUANTIZE", result, y)
    return edit
