"""Elementwise arithmetic, comparisons and casts."""

from functools import reduce

import numpy as np

from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.importers.onnx.constants import dtype_of
from edgetpu_pipeline.importers.onnx.emitter import Emitter
from edgetpu_pipeline.importers.onnx.handlers import handles
from edgetpu_pipeline.importers.onnx.node import Node, UnsupportedError

_UNARY = {
    **{kind: kind.upper() for kind in ("Abs", "Neg", "Sqrt", "Exp", "Log", "Sin", "Cos", "Floor", "Ceil", "Round")},
    "Not": "LOGICAL_NOT",
}
_BINARY = {
    **{kind: kind.upper() for kind in ("Add", "Sub", "Mul", "Div")},
    "Sum": "ADD",
    "Max": "MAXIMUM",
    "Min": "MINIMUM",
    "And": "LOGICAL_AND",
    "Or": "LOGICAL_OR",
    "Xor": "NOT_EQUAL",
}
_COMPARISONS = {
    **{kind: kind.upper() for kind in ("Equal", "Less", "Greater")},
    "LessOrEqual": "LESS_EQUAL",
    "GreaterOrEqual": "GREATER_EQUAL",
}
_COMPUTABLE = ("float32", "int32", "int64", "bool")
_CAST_TYPES = (*_COMPUTABLE, "uint8", "int8", "int16")
_LARGEST = np.finfo(np.float32).max


@handles(*_UNARY)
def unary(node: Node, new: Emitter) -> Tensor:
    return new.unary(_UNARY[node.kind], *_operands(node, new))


@handles(*_BINARY)
def binary(node: Node, new: Emitter) -> Tensor:
    return reduce(lambda a, b: new.binary(_BINARY[node.kind], a, b), _operands(node, new))


@handles(*_COMPARISONS)
def comparison(node: Node, new: Emitter) -> Tensor:
    a, b = _operands(node, new)
    if node.kind == "Equal" and b.is_constant and np.isneginf(b.values).all():  # TFLite's sums stop short of it.
        return new.compared("LESS_EQUAL", a, np.full(b.shape, -_LARGEST))
    return new.compared(_COMPARISONS[node.kind], a, b)


@handles("Mean")
def mean(node: Node, new: Emitter) -> Tensor:
    return new.affine(binary(node.but(kind="Sum"), new), 1 / len(node.inputs))


@handles("Pow")
def power(node: Node, new: Emitter) -> Tensor:
    base, exponent = _operands(node, new)
    if not base.is_float:
        raise UnsupportedError("raises integers to a power")
    return new.binary("POW", base, new.cast(exponent, "float32"))


@handles("Reciprocal")
def reciprocal(node: Node, new: Emitter) -> Tensor:
    return new.binary("DIV", 1.0, node.input(0))


@handles("Log1p")
def log_of_one_more(node: Node, new: Emitter) -> Tensor:
    return new.unary("LOG", new.affine(node.input(0), None, 1.0))


@handles("Expm1")
def exp_less_one(node: Node, new: Emitter) -> Tensor:
    return new.affine(new.unary("EXP", node.input(0)), None, -1.0)


@handles("Sign")
def sign(node: Node, new: Emitter) -> Tensor:
    (x,) = _operands(node, new)
    above, below = (new.compared(kind, x, new.constant(0, x.dtype)) for kind in ("GREATER", "LESS"))
    return new.binary("SUB", new.cast(above, x.dtype), new.cast(below, x.dtype))


@handles("Mod")
def remainder(node: Node, new: Emitter) -> Tensor:
    if node.get("fmod"):
        raise UnsupportedError("has fmod=1")
    a, b = _operands(node, new)
    return new.binary("FLOOR_MOD", a, b)


@handles("Where")
def where(node: Node, new: Emitter) -> Tensor:
    condition, a, b = node.operands
    if condition.data is not None and condition.data.all() == condition.data.any():
        chosen = a if condition.data.all() else b
        if chosen.shape == np.broadcast_shapes(condition.shape, a.shape, b.shape):
            return chosen
    return new.selected(condition, a, b)


@handles("IsNaN")
def is_nan(node: Node, new: Emitter) -> Tensor:
    return new.compared("NOT_EQUAL", node.input(0), node.input(0))


@handles("Cast", "CastLike", folds=False)
def cast(node: Node, new: Emitter) -> Tensor:
    x = node.input(0)
    dtype = dtype_of(node.required("to")) if node.kind == "Cast" else node.input(1).dtype
    if x.is_constant:
        return new.cast(x, dtype)
    if dtype not in _CAST_TYPES:
        raise UnsupportedError(f"gives the type {dtype}")
    return new.cast(x, "int32" if dtype == "int64" else dtype)


def _operands(node: Node, new: Emitter) -> list[Tensor]:
    operands = list(node.operands)
    if narrow := [tensor.dtype for tensor in operands if tensor.dtype not in _COMPUTABLE]:
        raise UnsupportedError(f"computes in {narrow[0]}")
    if node.get("broadcast") and "axis" in node.attributes:  # Before opset 7, the second could start at any axis.
        a, b = operands
        operands[1] = new.shaped(b, b.shape + (1,) * (a.rank - node.axis(0) - b.rank))
    return operands
