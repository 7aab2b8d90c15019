"""The operators that know where a map's channels are. Each takes blobs as Caffe2 sees them, and gives one."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import wraps

import numpy as np

from edgetpu_pipeline.graph import Quantization
from edgetpu_pipeline.importers.caffe2.netdef import Op
from edgetpu_pipeline.importers.caffe2.writer import TO_NCHW, TO_NHWC, Blob, Writer
from edgetpu_pipeline.importers.interface import Shape

Handler = Callable[..., Blob]  # Of the writer, the operator, and a blob for each of its inputs.

_VALID, _SAME, _CAFFE_POOLING = 1, 2, 3  # The values of `legacy_pad`.
_LARGEST = 2**31 - 1  # Caffe2 reads these arguments as int32.


def _in_nchw(handler: Handler) -> Handler:
    """Let a handler see NCHW maps and OIHW weights, whichever order the operator has."""

    @wraps(handler)
    def in_either_order(writer: Writer, op: Op, x: Blob, *others: Blob) -> Blob:
        if x.rank != 4:
            raise ValueError(f"it needs a map of four axes, and gets the shape {x.shape}")
        if not (op.channels_last or op.type == "Int8ResizeNearest"):  # That one has no other order, and names none.
            return handler(writer, op, x, *others)
        turned = (blob.transposed(TO_NCHW) if blob.rank == 4 else blob for blob in (x, *others))
        return handler(writer, op, *turned).transposed(TO_NHWC)

    return in_either_order


@_in_nchw
def conv(writer: Writer, op: Op, x: Blob, weights: Blob, bias: Blob | None = None) -> Blob:
    group = op.integer("group", 1)
    filters, depth, height, width = weights.shape
    _check_channels(x.shape[1], depth * group)
    if filters % group:
        raise ValueError(f"its {filters} filters do not make {group} groups")
    settings = window(op, x.shape[2:], (height, width))
    return writer.apply("Conv", x, weights, *_bias(writer, op, x, weights, bias, filters), group=group, **settings)


@_in_nchw
def conv_transpose(writer: Writer, op: Op, x: Blob, weights: Blob, bias: Blob | None = None) -> Blob:
    group = op.integer("group", 1)
    depth, filters, height, width = weights.shape
    _check_channels(x.shape[1], depth)
    strides = pair(op, "stride", 1)
    if min(group, *strides) < 1 or depth % group:
        raise ValueError(f"it has strides of {strides} and {group} groups, for {depth} channels")
    return writer.apply(
        "ConvTranspose",
        x,
        weights,
        *_bias(writer, op, x, weights, bias, filters * group),
        group=group,
        kernel_shape=(height, width),
        strides=strides,
        pads=stated_pads(op),
        output_padding=pair(op, "adj", 0),
    )


def fully_connected(writer: Writer, op: Op, x: Blob, weights: Blob, bias: Blob) -> Blob:
    axis = op.integer("axis", 1)
    rows, matrix = as_matrix(writer, x, axis), as_matrix(writer, weights, op.integer("axis_w", 1))
    units, depth = matrix.shape
    _check_channels(rows.shape[1], depth)
    product = writer.apply("Gemm", rows, matrix, *_bias(writer, op, x, weights, bias, units), transB=1)
    return writer.reshaped(product, (*x.shape[:axis], units))


def as_matrix(writer: Writer, x: Blob, axis: int) -> Blob:
    """The axes before `axis` become rows, and the others columns."""
    return writer.reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _check_channels(given: int, expected: int) -> None:
    if given != expected:
        raise ValueError(f"its weights are for {expected:,} channels, and its input has {given:,}")


def _bias(writer: Writer, op: Op, x: Blob, weights: Blob, bias: Blob | None, filters: int) -> list[Blob]:
    """Int8 kernels add the int32 values to their sums as they are, whatever scale the fill claims for them."""
    if bias is None:
        return []
    bias = writer.reshaped(bias, (filters,))
    if op.is_int8 and bias.data is not None and bias.data.dtype == np.int32 and x.qparams and weights.qparams:
        return [replace(bias, qparams=Quantization.of(x.qparams.scale * weights.qparams.scale))]
    return [bias]


@_in_nchw
def max_pool(writer: Writer, op: Op, x: Blob) -> Blob:
    """It keeps its input's qparams, whatever the operator states."""
    if op.integer("global_pooling", 0):
        return writer.move("GlobalMaxPool", x)
    return writer.move("MaxPool", x, **window(op, x.shape[2:], pair(op, "kernel", 0)))


@_in_nchw
def average_pool(writer: Writer, op: Op, x: Blob) -> Blob:
    if op.integer("global_pooling", 0):
        return writer.apply("GlobalAveragePool", x)
    settings = window(op, x.shape[2:], pair(op, "kernel", 0))
    # QNNPACK's kernel counts the padding, and DNNLOWP's does not.
    counts_padding = not op.is_dnnlowp if op.is_int8 else op.integer("count_include_pad", 0)
    return writer.apply("AveragePool", x, count_include_pad=int(bool(counts_padding)), **settings)


@_in_nchw
def resize_nearest(writer: Writer, op: Op, x: Blob) -> Blob:
    sampling = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    if size := op.integers("output_size"):
        return writer.move("Resize", x, None, None, np.array([*x.shape[:2], *size], np.int64), **sampling)
    scales = np.array([1, 1, op.real("height_scale", 1.0), op.real("width_scale", 1.0)], np.float32)
    return writer.move("Resize", x, None, scales, **sampling)


@_in_nchw
def channel_shuffle(writer: Writer, op: Op, x: Blob) -> Blob:
    group = op.integer("group", 1)
    batch, channels, height, width = x.shape
    if group < 1 or channels % group:
        raise ValueError(f"{channels} channels do not make {group} groups")
    grouped = writer.reshaped(x, (batch, group, channels // group, height, width))
    return writer.reshaped(grouped.transposed((0, 2, 1, 3, 4)), x.shape)


@_in_nchw
def batch_norm(writer: Writer, op: Op, x: Blob, scale: Blob, bias: Blob, mean: Blob, variance: Blob) -> Blob:
    if not op.integer("is_test", 0):
        raise ValueError("it lacks is_test=1, and so would learn from each sample")
    vectors = (writer.reshaped(vector, x.shape[1:2]) for vector in (scale, bias, mean, variance))
    return writer.apply("BatchNormalization", x, *vectors, epsilon=op.real("epsilon", 1e-5))


@_in_nchw
def local_response_norm(writer: Writer, op: Op, x: Blob) -> Blob:
    settings = {name: op.real(name, default) for name, default in (("alpha", 0.0), ("beta", 0.0), ("bias", 1.0))}
    return writer.apply("LRN", x, size=op.integer("size", 0), **settings)


def prelu(writer: Writer, op: Op, x: Blob, slopes: Blob) -> Blob:
    shape = [1] * x.rank
    shape[-1 if op.channels_last else 1] = math.prod(slopes.shape)
    return writer.elementwise("PRelu", x, writer.reshaped(slopes, shape))


def window(op: Op, sizes: Shape, kernel: Shape) -> dict[str, Shape]:
    """For a convolution or a pooling over a map of `sizes`. `pads` are top, left, bottom and right."""
    strides, dilations = pair(op, "stride", 1), pair(op, "dilation", 1)
    if min(*kernel, *strides, *dilations) < 1:
        raise ValueError("it lacks a kernel size, or has a stride or a dilation of 0")
    pads = stated_pads(op)
    for axis, size in enumerate(sizes):
        reach = (kernel[axis] - 1) * dilations[axis] + 1
        head, tail = _padding(op.integer("legacy_pad", 0), size, reach, strides[axis], pads[axis], pads[axis + 2])
        if head + size + tail < reach:
            raise ValueError(f"its window of {kernel} is larger than its input of {sizes}")
        pads[axis], pads[axis + 2] = head, tail
    dilated = {"dilations": dilations} if max(dilations) > 1 else {}
    return {"kernel_shape": kernel, "strides": strides, "pads": tuple(pads), **dilated}


def pair(op: Op, name: str, default: int) -> Shape:
    """Height and width, from `stride`, from `stride_h` and `stride_w`, or from `strides`."""
    return tuple(_per_side(op, name, "hw", default))


def stated_pads(op: Op) -> list[int]:
    return _per_side(op, "pad", "tlbr", 0)


def _per_side(op: Op, name: str, sides: str, default: int) -> list[int]:
    if name in op.arguments:
        values = [op.integer(name, default)] * len(sides)
    elif all(f"{name}_{side}" in op.arguments for side in sides):  # Caffe2 ignores an incomplete set.
        values = [op.integer(f"{name}_{side}", default) for side in sides]
    else:
        values = list(op.integers(f"{name}s")) or [default] * len(sides)
    if len(values) != len(sides) or not all(0 <= value <= _LARGEST for value in values):
        raise ValueError(f"its {name}s, {values[:8]}, are not those of a two-dimensional layer")
    return values


def _padding(legacy: int, size: int, reach: int, stride: int, head: int, tail: int) -> tuple[int, int]:
    if legacy == _VALID:
        return 0, 0
    if legacy == _SAME:
        total = max(0, (math.ceil(size / stride) - 1) * stride + reach - size)
        return total // 2, total - total // 2
    if legacy == _CAFFE_POOLING:  # Caffe rounds the count of windows up, but starts none in the padding.
        last_start = math.ceil((size + 2 * head - reach) / stride) * stride
        if head and last_start >= size + head:
            last_start -= stride
        return head, max(0, last_start + reach - size - head)
    return head, tail
