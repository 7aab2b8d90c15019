"""The table of Caffe2's operators, and those among them that work on any tensor.

A handler serves the float operator and its Int8 form. It rounds its result only if that keeps its input's qparams.
"""

import math
from functools import reduce

import numpy as np

from edgetpu_pipeline.graph import Quantization
from edgetpu_pipeline.importers.caffe2 import layers
from edgetpu_pipeline.importers.caffe2.netdef import Op
from edgetpu_pipeline.importers.caffe2.writer import TO_NCHW, TO_NHWC, Blob, Writer
from edgetpu_pipeline.support import limits

_PROBABILITIES = Quantization.of(1 / 256)


def relu(writer: Writer, op: Op, x: Blob) -> Blob:
    return writer.rounded(writer.elementwise("Relu", x), x.qparams)


def _arithmetic(writer: Writer, op: Op, *operands: Blob) -> Blob:
    rank = max(blob.rank for blob in operands)
    shapes = [(1,) * (rank - blob.rank) + blob.shape for blob in operands]
    if op.integer("broadcast", 0) and 0 <= (axis := _broadcast_axis(op)) <= rank:
        shapes[1] = ((1,) * axis + operands[1].shape + (1,) * rank)[:rank]
    kind = "Add" if op.kind == "Sum" else op.kind
    return reduce(lambda a, b: writer.elementwise(kind, a, b), map(writer.reshaped, operands, shapes))


def _broadcast_axis(op: Op) -> int:
    """Where the second operand's axes begin among the first's, in the older form of broadcasting."""
    if letter := op.text("axis_str"):
        return (op.text("order") or "NCHW").index(letter)
    return op.integer("axis", -1)


def _scale(writer: Writer, op: Op, x: Blob) -> Blob:
    return writer.elementwise("Mul", x, _scalar(op.real("scale", 1.0), x))


def _scalar(value: float, beside: Blob) -> Blob:
    return Blob.constant(f"{beside.name}/scalar", np.full((1,) * beside.rank, value, np.float32))


def _clip(writer: Writer, op: Op, x: Blob) -> Blob:
    most = float(np.finfo(np.float32).max)
    bounds = (np.array(op.real(name, default), np.float32) for name, default in (("min", -most), ("max", most)))
    return writer.apply("Clip", x, *bounds)


def _sigmoid(writer: Writer, op: Op, x: Blob) -> Blob:
    return writer.rounded(writer.elementwise("Sigmoid", x), _PROBABILITIES if op.is_int8 else None)


def _softmax(writer: Writer, op: Op, x: Blob) -> Blob:
    """Over all the axes from `axis` on, together."""
    rows = layers.as_matrix(writer, x, 1 if op.is_int8 else op.integer("axis", 1))
    result = writer.rounded(writer.apply("Softmax", rows, axis=-1), _PROBABILITIES if op.is_int8 else None)
    return writer.reshaped(result, x.shape)


def _concat(writer: Writer, op: Op, *parts: Blob) -> Blob:
    copies_bytes = op.is_int8 and not op.is_dnnlowp
    unstated = 0 if copies_bytes and not op.text("order") else 1
    axis = op.integer("axis", 3 if op.channels_last else unstated)
    if op.integer("add_axis", 0):
        axis %= parts[0].rank + 1
        parts = tuple(writer.reshaped(part, (*part.shape[:axis], 1, *part.shape[axis:])) for part in parts)
    if copies_bytes and (qparams := parts[0].qparams):
        return writer.rounded(
            writer.elementwise("Concat", *(_read_as(writer, p, qparams) for p in parts), axis=axis), qparams
        )
    return writer.elementwise("Concat", *parts, axis=axis)


def _read_as(writer: Writer, x: Blob, qparams: Quantization) -> Blob:
    """What the bytes of `x` stand for with other qparams."""
    if x.qparams is None or x.qparams == qparams:
        return x
    scaled = writer.elementwise("Mul", x, _scalar(qparams.scale / x.qparams.scale, x))
    shift = _scalar((x.qparams.zero_point - qparams.zero_point) * qparams.scale, x)
    return writer.rounded(writer.elementwise("Add", scaled, shift), qparams)


def _reshape(writer: Writer, op: Op, x: Blob, given: Blob | None = None) -> Blob:
    asked = op.integers("shape")
    if given:
        if given.data is None:
            raise ValueError("its new shape is computed as the net runs")
        asked = tuple(map(int, given.data.flat))
    limits.TENSOR_RANK.check(len(asked), f"The result of {op.layer!r}")
    shape = [size or x.shape[axis] for axis, size in enumerate(asked)]
    if shape.count(-1) == 1:
        shape[shape.index(-1)] = math.prod(x.shape) // -math.prod(shape)
    if min(shape) < 1 or math.prod(shape) != math.prod(x.shape):
        raise ValueError(f"it cannot turn the shape {x.shape} into {tuple(asked)}")
    return writer.reshaped(x, shape)


def _squeeze(writer: Writer, op: Op, x: Blob) -> Blob:
    return writer.reshaped(x, [size for axis, size in enumerate(x.shape) if axis not in op.integers("dims")])


def _slice(writer: Writer, op: Op, x: Blob) -> Blob:
    """A negative bound counts from one past the end: -1 keeps the last element."""

    def bounds(name: str) -> np.ndarray:
        stated = zip(op.integers(name), x.shape, strict=False)
        return np.array([bound if bound >= 0 else size + 1 + bound for bound, size in stated], np.int64)

    return writer.move("Slice", x, bounds("starts"), bounds("ends"))


HANDLERS: dict[str, layers.Handler] = {
    "Conv": layers.conv,
    "ConvTranspose": layers.conv_transpose,
    "FC": layers.fully_connected,
    "MaxPool": layers.max_pool,
    "AveragePool": layers.average_pool,
    "ResizeNearest": layers.resize_nearest,
    "ChannelShuffle": layers.channel_shuffle,
    "SpatialBN": layers.batch_norm,
    "LRN": layers.local_response_norm,
    "PRelu": layers.prelu,
    "Relu": relu,
    "LeakyRelu": lambda writer, op, x: writer.elementwise("LeakyRelu", x, alpha=op.real("alpha", 0.01)),
    "Tanh": lambda writer, op, x: writer.elementwise("Tanh", x),
    "Sigmoid": _sigmoid,
    "Softmax": _softmax,
    "Clip": _clip,
    "Scale": _scale,
    **dict.fromkeys(("Sum", "Add", "Sub", "Mul", "Div"), _arithmetic),
    "Concat": _concat,
    "Slice": _slice,
    "Reshape": _reshape,
    "Squeeze": _squeeze,
    "Flatten": lambda writer, op, x: layers.as_matrix(writer, x, op.integer("axis", 1)),
    "Transpose": lambda writer, op, x: x.transposed(op.integers("axes") or range(x.rank)[::-1]),
    "NCHW2NHWC": lambda writer, op, x: x.transposed(TO_NHWC),
    "NHWC2NCHW": lambda writer, op, x: x.transposed(TO_NCHW),
    # What follows every Int8 operator does the rounding.
    **dict.fromkeys(("Quantize", "Dequantize"), lambda writer, op, x: x.in_float()),
    **dict.fromkeys(("Dropout", "Copy", "Alias", "StopGradient"), lambda writer, op, x: x),
}
