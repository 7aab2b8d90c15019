"""Operators that move, repeat, join and part elements."""

import itertools

import numpy as np

from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.importers.onnx.emitter import Emitter
from edgetpu_pipeline.importers.onnx.handlers import handles
from edgetpu_pipeline.importers.onnx.node import Node, UnsupportedError
from edgetpu_pipeline.support import limits

_BORDERS_OF_OWN_ELEMENTS = ("reflect", "edge", "wrap")


@handles("Transpose")
def transpose(node: Node, new: Emitter) -> Tensor:
    x = node.input(0)
    return new.permuted(x, node.get("perm") or range(x.rank)[::-1])


@handles("Concat")
def concat(node: Node, new: Emitter) -> Tensor:
    parts = [part for part in node.operands if part.size]
    axis = node.axis(1, parts[0].rank)
    if len({(*part.shape[:axis], *part.shape[axis + 1 :]) for part in parts}) > 1:
        raise ValueError(f"its parts differ on other axes than {axis}")
    return new.joined(parts, axis)


@handles("Split")
def split(node: Node, new: Emitter) -> list[Tensor]:
    x, axis = node.input(0), node.axis(0)
    length, count = x.shape[axis], node.output_count
    share = -(-length // count)
    sizes = node.listed("split", 1) or [share] * (count - 1) + [length - share * (count - 1)]
    if sum(sizes) != length or len(sizes) != count or min(sizes) < 0:
        raise ValueError(f"{length} cannot be split into {sizes}")
    return [new.sliced(x, axis, range(*ends)) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


@handles("Slice")
def slice_(node: Node, new: Emitter) -> Tensor:
    x, starts, ends = node.input(0), node.listed("starts", 1), node.listed("ends", 2)
    axes, steps = node.listed("axes", 3) or range(len(starts)), node.listed("steps", 4) or [1] * len(starts)
    ranges = [range(size) for size in x.shape]
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        ranges[axis] = ranges[axis][max(start, -x.shape[axis]) : end : step]
    return new.cut(x, ranges)


@handles("Pad")
def pad(node: Node, new: Emitter) -> Tensor:
    x, mode = node.input(0), node.get("mode", "constant")
    amounts, axes = node.listed("pads", 1) or node.required("paddings"), node.listed("axes", 3) or range(x.rank)
    widths = np.zeros((x.rank, 2), int)
    widths[list(axes)] = np.reshape(amounts, (2, len(axes))).T
    limits.check_shape(x.shape + widths.sum(axis=1), f"The result of {new.origin}")
    crops, widths = (-widths).clip(min=0).tolist(), widths.clip(min=0).tolist()
    if mode == "constant":
        (value,) = node.listed("value", 2) or [0]
        return _cropped(new.padded(x, widths, x.real(np.array(value)).item()), crops, new)
    if mode not in _BORDERS_OF_OWN_ELEMENTS:
        raise UnsupportedError(f"has the mode {mode!r}")
    x = _cropped(x, crops, new)
    for axis, width in enumerate(widths):
        x = new.picked(x, axis, np.pad(np.arange(x.shape[axis]), width, mode))
    return x


@handles("Expand")
def expand(node: Node, new: Emitter) -> Tensor:
    x = node.input(0)
    shape = np.broadcast_shapes(x.shape, tuple(node.listed("shape", 1)))
    x = new.shaped(x, (1,) * (len(shape) - x.rank) + x.shape)
    return _tiled(x, [wanted // size for wanted, size in zip(shape, x.shape, strict=True)], new)


@handles("Tile")
def tile(node: Node, new: Emitter) -> Tensor:
    return _tiled(node.input(0), node.listed("repeats", 1), new)


@handles("DepthToSpace")
def depth_to_space(node: Node, new: Emitter) -> Tensor:
    block = node.required("blocksize")
    x = new.with_axis_moved(node.input(0), 1, -1)
    batch, height, width, depth = x.shape
    channels = np.arange(depth).reshape(-1, block**2)
    if node.get("mode") == "CRD":  # PyTorch's order: each channel's block lies together.
        x = new.picked(x, 3, channels.T.ravel())
    y = new.emit("DEPTH_TO_SPACE", [x], (batch, height * block, width * block, len(channels)), block_size=block)
    return new.with_axis_moved(y, -1, 1)


@handles("SpaceToDepth")
def space_to_depth(node: Node, new: Emitter) -> Tensor:
    block = node.required("blocksize")
    x = new.with_axis_moved(node.input(0), 1, -1)
    batch, height, width, depth = x.shape
    if height % block or width % block:
        raise ValueError(f"blocks of {block} do not fill it")
    y = new.emit("SPACE_TO_DEPTH", [x], (batch, height // block, width // block, depth * block**2), block_size=block)
    if node.get("mode") == "CRD":
        y = new.picked(y, 3, np.arange(y.shape[3]).reshape(-1, depth).T.ravel())
    return new.with_axis_moved(y, -1, 1)


def _cropped(x: Tensor, crops: list[list[int]], new: Emitter) -> Tensor:
    return new.cut(x, [range(before, size - after) for size, (before, after) in zip(x.shape, crops, strict=True)])


def _tiled(x: Tensor, counts: list[int], new: Emitter) -> Tensor:
    shape = tuple(size * count for size, count in zip(x.shape, counts, strict=True))
    if min(counts, default=1) < 1:
        return new.constant(np.empty(shape), x.dtype)
    return x if shape == x.shape else new.emit("TILE", [x, new.constant(counts, "int32")], shape)
