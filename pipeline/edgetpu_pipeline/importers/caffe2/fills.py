"""The operators that make constants, and the qparams that Int8 operators state."""

import math

import numpy as np

from edgetpu_pipeline.graph import Quantization
from edgetpu_pipeline.importers.caffe2.netdef import Op
from edgetpu_pipeline.importers.caffe2.writer import Blob
from edgetpu_pipeline.support import limits

_FLOAT_FILLS = ("GivenTensorFill", "GivenTensorFp16Fill", "GivenTensorDoubleFill")
_INTEGER_FILLS = ("GivenTensorIntFill", "GivenTensorInt64Fill")


def is_fill(op: Op) -> bool:
    """One with an input takes its shape from that."""
    return op.kind.endswith("Fill") and not op.inputs


def is_blank(fill: Op) -> bool:
    """Whether it holds nothing but zeros."""
    if fill.type == "ConstantFill":
        return not _constant_value(fill)
    values = fill.arguments.get("values")
    return values is not None and not (any(values.floats) or any(values.ints) or any(values.s))


def stated_qparams(op: Op) -> Quantization | None:
    """None where DNNLOWP gives a float result, or finds qparams anew for each run."""
    if op.is_dnnlowp and (op.integer("dequantize_output", 0) or "Y_scale" not in op.arguments):
        return None
    scale, zero_point = op.real("Y_scale", 1.0), op.integer("Y_zero_point", 0)
    if not (0 < scale < math.inf and 0 <= zero_point <= 255):
        raise ValueError(f"its scale of {scale:g} and zero point of {zero_point} are not valid for 8 bits")
    if op.is_dnnlowp and (op.has_relu or op.text("followed_by") == "Relu"):  # It drops the part below zero.
        return Quantization.covering(0, scale * (255 - zero_point), "uint8")
    return Quantization.of(scale, zero_point)


def filled(op: Op) -> Blob:
    shape = op.integers("shape")
    limits.check_shape(shape, f"The tensor {op.layer!r}")
    if op.type == "ConstantFill":
        return Blob.constant(op.layer, np.broadcast_to(np.float32(_constant_value(op)), shape))
    values, qparams = _given(op)
    if values.size != math.prod(shape) or min(shape, default=1) < 1:
        raise ValueError(f"it has {values.size:,} values for the shape {shape}")
    return Blob.constant(op.layer, values.reshape(shape), qparams)


def _given(op: Op) -> tuple[np.ndarray, Quantization | None]:
    if "values" not in op.arguments:
        raise ValueError("it gives no values, as in a net that was saved before training")
    values = op.arguments["values"]
    if op.type == "Int8GivenTensorFill":
        return np.frombuffer(values.s, np.uint8), stated_qparams(op)
    if op.type == "Int8GivenIntTensorFill":  # A bias, whose zero point no kernel reads.
        return np.array(values.ints, np.int64).astype(np.int32), Quantization.of(op.real("Y_scale", 1.0))
    if op.type in _INTEGER_FILLS or (op.type in _FLOAT_FILLS and values.ints):
        return np.array(values.ints, np.int64), None
    if op.type in _FLOAT_FILLS:
        return np.fromiter(values.floats, np.float32, len(values.floats)), None
    raise ValueError("its values are of a type that no layer takes")


def _constant_value(op: Op) -> float:
    value = op.arguments.get("value")
    return 0.0 if value is None else value.f or value.i
