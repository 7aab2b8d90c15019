"""Conv and ConvTranspose, in one or two dimensions."""

import numpy as np

from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.importers.onnx.constants import moved
from edgetpu_pipeline.importers.onnx.emitter import Emitter
from edgetpu_pipeline.importers.onnx.handlers import handles
from edgetpu_pipeline.importers.onnx.node import Node
from edgetpu_pipeline.importers.onnx.operators.windows import (
    Window,
    bordered,
    from_nhwc,
    pads_as_same,
    spatial_sizes,
    to_nhwc,
    windows_of,
)
from edgetpu_pipeline.support import limits


@handles("Conv")
def conv(node: Node, new: Emitter) -> Tensor:
    x, weights, groups = node.input(0), node.input(1), node.get("group", 1)
    rows, columns = windows_of(node, weights.shape[2:])
    if x.shape[1] != weights.shape[1] * groups or weights.shape[0] % groups:
        raise ValueError(f"its weights are for {weights.shape[1] * groups} channels in {groups} groups")
    is_depthwise = groups > 1 and weights.shape[1] == 1
    kernel = new.permuted(_as_two_dimensional(weights, new), (1, 2, 3, 0) if is_depthwise else (0, 2, 3, 1))
    is_same = pads_as_same(rows, columns)
    y = new.conv(
        to_nhwc(x, new) if is_same else bordered(to_nhwc(x, new), rows, columns, new),
        kernel,
        _bias(node, weights.shape[0]),
        depthwise=is_depthwise,
        stride=(rows.stride, columns.stride),
        dilation=(rows.dilation, columns.dilation),
        padding="SAME" if is_same else "VALID",
    )
    return from_nhwc(y, x.rank, new)


@handles("ConvTranspose")
def conv_transpose(node: Node, new: Emitter) -> Tensor:
    x, weights, groups = node.input(0), node.input(1), node.get("group", 1)
    node.constant(1, "weights")
    windows = _transposed_windows(node)
    if x.shape[1] != weights.shape[0] or x.shape[1] % groups:
        raise ValueError(f"its weights are for {weights.shape[0]} channels in {groups} groups")
    kernel = _plain_kernel(_as_two_dimensional(weights, new), groups, windows, new)
    bias, stride = _bias(node, kernel.shape[0]), (windows[0].stride, windows[1].stride)
    if all(each.is_same and each.size == each.steps * each.stride for each in windows):
        y = new.transpose_conv(to_nhwc(x, new), kernel, bias, stride=stride)
    else:
        y = _cropped_transpose_conv(to_nhwc(x, new), kernel, bias, windows, new)
    return from_nhwc(y, x.rank, new)


def _as_two_dimensional(weights: Tensor, new: Emitter) -> Tensor:
    return weights if weights.rank == 4 else new.shaped(weights, (*weights.shape[:2], 1, weights.shape[2]))


def _bias(node: Node, channels: int) -> Tensor | None:
    if (bias := node.optional(2)) and bias.shape != (channels,):
        raise ValueError(f"its bias is not one of {channels} channels")
    return bias


def _transposed_windows(node: Node) -> list[Window]:
    """The windows of the convolution that leads back from the result to the input. Their borders may be negative."""
    sizes = spatial_sizes(node.input(0))
    count, mode = len(sizes), node.get("auto_pad") or "NOTSET"
    strides, dilations = (node.get(name) or [1] * count for name in ("strides", "dilations"))
    pads, extras = node.get("pads") or [0] * 2 * count, node.get("output_padding") or [0] * count
    windows = [Window(1)] * (2 - count)
    for axis, size in enumerate(sizes):
        window = Window(0, node.input(1).shape[2 + axis], strides[axis], dilations[axis])
        full = (size - 1) * window.stride + window.extent
        if node.get("output_shape") or mode.startswith("SAME"):
            length = node.get("output_shape")[axis - count] if node.get("output_shape") else size * window.stride
            total = max(full + extras[axis] - length, 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        else:
            before, length = pads[axis], full + extras[axis] - pads[axis] - pads[axis + count]
        if min(length, window.stride, window.dilation) < 1 or before < 0:
            raise ValueError("its strides, dilations and pads leave no result")
        windows.append(window._replace(size=length, before=before, after=full - before - length))
    return windows


def _plain_kernel(weights: Tensor, groups: int, windows: list[Window], new: Emitter) -> Tensor:
    """(out, height, width, in), with zeros between the groups and the dilated taps: TFLite has neither setting."""
    depth, units = weights.shape[0] // groups, weights.shape[1]
    rows, columns = windows
    if groups == rows.dilation == columns.dilation == 1:
        return new.permuted(weights, (1, 2, 3, 0))
    shape = (groups * units, rows.extent, columns.extent, groups * depth)
    limits.check_shape(shape, f"The kernel of {new.origin}")
    kernel = np.zeros(shape, np.float32)
    for group, part in enumerate(np.split(weights.values, groups)):
        outputs, inputs = slice(group * units, (group + 1) * units), slice(group * depth, (group + 1) * depth)
        kernel[outputs, :: rows.dilation, :: columns.dilation, inputs] = part.transpose(1, 2, 3, 0)
    # Zero is exact with any qparams, so each output channel keeps its scale, if it had just one.
    by_output = moved(weights, lambda data: np.concatenate(np.split(data, groups), axis=1).swapaxes(0, 1))
    qparams = by_output.quantization
    return new.constant(
        kernel, quantization=qparams if qparams and not (qparams.per_channel and qparams.axis) else None
    )


def _cropped_transpose_conv(
    x: Tensor, kernel: Tensor, bias: Tensor | None, windows: list[Window], new: Emitter
) -> Tensor:
    """The whole result, less the border. Where the result has to be longer, the input gets zeros at its end."""
    missing = [max(-(each.after // each.stride), 0) for each in windows]
    x = new.padded(x, [(0, 0), *((0, count) for count in missing), (0, 0)])
    y = new.transpose_conv(x, kernel, bias, stride=(windows[0].stride, windows[1].stride), padding="VALID")
    kept = [range(each.before, each.before + each.size) for each in windows]
    return new.cut(y, [range(y.shape[0]), *kept, range(y.shape[3])])
