"""Arithmetic on shapes, orders of axes and slices."""

import math
from collections.abc import Sequence

from edgetpu_pipeline.edgetpu.target import limits
from edgetpu_pipeline.graph import Operator, Tensor

Order = tuple[int, ...]

TO_NHWC: Order = (0, 2, 3, 1)
TO_NCHW: Order = (0, 3, 1, 2)


def permute(values: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    return tuple(values[axis] for axis in order)


def inverse(order: Order) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


def moves_data(shape: Sequence[int], order: Sequence[int]) -> bool:
    """False if only axes of size 1 change places, which a reshape can do."""
    long_axes = [axis for axis in order if shape[axis] > 1]
    return long_axes != sorted(long_axes)


def is_feature_map(tensor: Tensor) -> bool:
    return tensor.rank == 4 and tensor.shape[0] == 1


def map_with_axis(shape: Sequence[int], axis: int) -> tuple[tuple[int, ...], int]:
    """The nearest shape of rank 4 and batch 1 in which `axis` is still one axis, and where it is in that."""
    if len(shape) == 4 and shape[0] == 1 and axis > 0:
        return tuple(shape), axis
    if axis == len(shape) - 1:
        return as_feature_map(shape), 3
    return (1, math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])), 2


def as_feature_map(shape: Sequence[int]) -> tuple[int, ...]:
    """The nearest shape of rank 4 and batch 1 with the same last axis. One row that is too long is folded."""
    *outer, width, channels = (1, 1, *shape)
    height = math.prod(outer)
    if height == 1 and width * channels > limits.MAX_FLAT_ELEMENTS:
        height = max(divisor for divisor in range(1, math.isqrt(width) + 1) if width % divisor == 0)
        height = width if height == 1 else height  # A prime, such as 257 tokens, can only become a column.
        width //= height
    return 1, height, width, channels


def integers(tensor: Tensor | None) -> tuple[int, ...] | None:
    return None if tensor is None or tensor.data is None else tuple(tensor.data.ravel().tolist())


def order_of(op: Operator | None) -> Order | None:
    """The order of a TRANSPOSE, or of a RESHAPE that changes the layout of a map with one pixel or one channel."""
    if op is None or op.kind not in ("TRANSPOSE", "RESHAPE"):
        return None
    x = op.input(0)
    if op.kind == "TRANSPOSE":
        order = integers(op.input(1))
        return order and tuple(axis % x.rank for axis in order)
    for order in (TO_NCHW, TO_NHWC) if x.rank == 4 else ():
        if op.output.shape == permute(x.shape, order) and not moves_data(x.shape, order):
            return order
    return None


def axis_of(op: Operator) -> int | None:
    """The one axis on which an operator joins, parts or picks."""
    if op.kind in ("CONCATENATION", "PACK"):
        return op.options["axis"] % op.output.rank
    if op.kind in ("GATHER", "UNPACK"):
        return op.options["axis"] % op.input(0).rank
    axis = integers(op.input({"SPLIT": 0, "SPLIT_V": 2}.get(op.kind, 1)))
    return axis[0] % op.data_input.rank if axis else None


def reduced_axes(op: Operator) -> tuple[int, ...] | None:
    axes = integers(op.input(1))
    return None if axes is None else tuple(sorted({axis % max(op.input(0).rank, 1) for axis in axes}))


def slice_ranges(op: Operator) -> list[range] | None:
    """The indices that a SLICE or STRIDED_SLICE takes from each axis of its input."""
    shape = op.input(0).shape
    bounds = [values for tensor in op.inputs[1:] if (values := integers(tensor)) is not None]
    if len(bounds) < len(op.inputs) - 1 or op.options.get("offset"):
        return None
    if op.kind == "SLICE":
        return [range(at, size if n < 0 else at + n) for at, n, size in zip(*bounds, shape, strict=True)]
    cuts = _cuts(op, *bounds)
    cuts += [slice(None)] * (len(shape) - len(cuts))
    return [range(size)[cut] for size, cut in zip(shape, cuts, strict=True)]


def _cuts(op: Operator, *bounds: Sequence[int]) -> list[slice]:
    def flagged(mask: str, position: int) -> bool:
        return bool(op.options[f"{mask}_mask"] >> position & 1)

    cuts = []
    named = sum(not flagged("new_axis", at) and not flagged("ellipsis", at) for at in range(len(bounds[0])))
    for at, (begin, end, step) in enumerate(zip(*bounds, strict=True)):
        if flagged("ellipsis", at):
            cuts += [slice(None)] * (op.input(0).rank - named)
        elif flagged("new_axis", at):
            continue
        elif flagged("shrink_axis", at):
            start = 0 if flagged("begin", at) else begin
            cuts.append(slice(start, start + 1 or None))
        else:
            cuts.append(slice(None if flagged("begin", at) else begin, None if flagged("end", at) else end, step))
    return cuts


def same_padding(size: int, extent: int, stride: int) -> tuple[int, int]:
    """What SAME adds before and after an axis, for a window that spans `extent`."""
    total = max((-(-size // stride) - 1) * stride + extent - size, 0)
    return total // 2, total - total // 2


def windows(op: Operator) -> list[tuple[int, int]]:
    """The extent and the stride of a convolution's or a pool's window, for the height and the width."""
    options = op.options
    if "filter_height" in options:
        extents = [options["filter_height"], options["filter_width"]]
    else:
        rates = (options["dilation_h_factor"], options["dilation_w_factor"])
        extents = [(size - 1) * rate + 1 for size, rate in zip(op.input(1).shape[1:3], rates, strict=True)]
    return list(zip(extents, (options["stride_h"], options["stride_w"]), strict=True))


def along(x: Tensor, axis: int, indices: range) -> list[range]:
    """Ranges that take `indices` of one axis, and all of the others."""
    return [indices if each == axis else range(size) for each, size in enumerate(x.shape)]


def resized(shape: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])
