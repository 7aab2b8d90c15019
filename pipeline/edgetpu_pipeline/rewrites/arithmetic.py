"""Recognizes elementwise operators, and what they do with a constant."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.kinds import CLAMPS, SLICES
from edgetpu_pipeline.graph.qparams import ACTIVATION_SPANS, span
from edgetpu_pipeline.rewrites.draft import Draft

UNARY = (
    *CLAMPS,
    *("RELU_0_TO_1", "LEAKY_RELU", "HARD_SWISH", "ELU", "GELU", "LOGISTIC", "TANH"),
    *("ABS", "NEG", "SQUARE", "SQRT", "RSQRT", "EXP", "LOG", "SIN", "COS", "FLOOR", "CEIL", "ROUND"),
    *("QUANTIZE", "DEQUANTIZE", "CAST"),
)
BINARY = (
    *("ADD", "SUB", "MUL", "DIV", "POW", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU"),
    *("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL"),
)
ELEMENTWISE = (*UNARY, *BINARY, "ADD_N", "SELECT", "SELECT_V2")
REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
ON_THE_LAST_AXIS = ("SOFTMAX", "L2_NORMALIZATION")
AFFINE = ("ADD", "SUB", "MUL")
MAPPING_ELEMENTWISE = (*CLAMPS, *AFFINE, "MAXIMUM", "MINIMUM", "LOGISTIC", "TANH", "RSQRT", "QUANTIZE")

_NEVER_NEGATIVE = ("RELU", "RELU6", "RELU_0_TO_1", "LOGISTIC", "SOFTMAX", "ABS", "SQUARE", "SQUARED_DIFFERENCE", "EXP")
_COMBINED_BOUNDS: dict[str, Callable[[list[float]], float]] = {"ADD": sum, "MAXIMUM": max, "MINIMUM": min}
_WITHIN_THEIR_INPUT = ("MAX_POOL_2D", "AVERAGE_POOL_2D", "MEAN", "REDUCE_MAX", "TRANSPOSE", "RESHAPE", *SLICES)


class Affine(NamedTuple):
    """x * scale + shift, with one scale and one shift for each index of the last axis."""

    x: Tensor
    scale: np.ndarray
    shift: np.ndarray

    @property
    def is_identity(self) -> bool:
        return bool((self.scale == 1).all() and not self.shift.any())


def is_real(tensor: Tensor) -> bool:
    """Whether a tensor holds real values in a form that rewrites can compute with, unlike indices or masks."""
    return tensor.dtype == "float32" or (tensor.is_quantized and tensor.dtype in ("int8", "uint8"))


def with_constant(op: Operator | None) -> tuple[Tensor, Tensor] | None:
    """The computed operand of a binary operator, and the constant one."""
    if op is None or len(op.inputs) != 2 or len(op.computed_inputs) != 1:
        return None
    a, b = op.operands
    return (b, a) if a.is_constant else (a, b)


def uniform(tensor: Tensor) -> float | None:
    """The value of a constant whose elements are all the same."""
    if not tensor.is_constant or not tensor.size:
        return None
    values = tensor.values.ravel()
    return float(values[0]) if (values == values[0]).all() else None


def applied_to(op: Operator | None, value: float, tolerance: float = 1e-3) -> Tensor | None:
    """The computed operand of a binary operator whose other operand is about `value`."""
    if not (operands := with_constant(op)) or (found := uniform(operands[1])) is None:
        return None
    return operands[0] if abs(found - value) <= tolerance * abs(value) else None


def affine(op: Operator | None) -> Affine | None:
    """An ADD, SUB or MUL with a constant that varies on the last axis at most. Its activation is not included."""
    if op is None or op.kind not in AFFINE or not (operands := with_constant(op)):
        return None
    x, constant = operands
    if not is_real(x) or x.rank == 0 or x.shape != op.output.shape or constant.size not in (1, *constant.shape[-1:]):
        return None
    values = np.broadcast_to(constant.values.ravel(), x.shape[-1]).astype(np.float32)
    ones, zeros = np.ones_like(values), np.zeros_like(values)
    if not np.isfinite(values).all():
        return None
    if op.kind == "SUB":
        return Affine(x, ones, -values) if op.input(0) is x else Affine(x, -ones, values)
    return Affine(x, values, zeros) if op.kind == "MUL" else Affine(x, ones, values)


def lower_bound(x: Tensor, graph: Draft, depth: int = 8) -> float:
    """A value that `x` never falls below, from its qparams and from the last few operators that made it."""
    bound, op = span(x)[0], graph.producer(x)
    if op is None or not depth:
        return bound
    bound = max(bound, ACTIVATION_SPANS.get(op.activation, (bound,))[0])
    if op.kind in _NEVER_NEGATIVE or (op.kind == "MUL" and op.input(0) is op.input(1)):
        return max(bound, 0.0)
    if op.kind in _WITHIN_THEIR_INPUT:
        return max(bound, lower_bound(op.input(0), graph, depth - 1))
    if op.kind in ("PAD", "SUM") and lower_bound(op.input(0), graph, depth - 1) >= 0:
        return max(bound, 0.0)
    if op.kind in _COMBINED_BOUNDS:
        combined = _COMBINED_BOUNDS[op.kind]([lower_bound(tensor, graph, depth - 1) for tensor in op.operands])
        return max(bound, min(combined, 1.0))  # An activation may cap it.
    return bound
