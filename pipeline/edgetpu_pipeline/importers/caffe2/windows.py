"""The many ways in which Caffe2 states a layer's kernel, strides and padding, as ONNX's attributes."""

import math

from edgetpu_pipeline.importers.caffe2.netdef import Op
from edgetpu_pipeline.importers.interface import Shape

_VALID, _SAME, _CAFFE_POOLING = 1, 2, 3  # The values of `legacy_pad`.
_LARGEST = 2**31 - 1  # Caffe2 reads these arguments as int32.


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
