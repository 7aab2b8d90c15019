"""Operators that pick elements by index, or by size. With computed indices they only run in a tail."""

import math

import numpy as np

from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.importers.onnx.emitter import Emitter
from edgetpu_pipeline.importers.onnx.handlers import handles
from edgetpu_pipeline.importers.onnx.node import Node, UnsupportedError


@handles("Gather")
def gather(node: Node, new: Emitter) -> Tensor:
    x, indices, axis = node.input(0), node.input(1), node.axis(0)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if not indices.size:
        return new.constant(np.empty(shape), x.dtype)
    if indices.data is not None:
        return new.shaped(new.picked(x, axis, indices.data.ravel()), shape)
    indices = _from_the_front(indices, x.shape[axis], new)
    return new.emit("GATHER", [x, indices], shape, _part_of(x, shape, new), axis=axis)


@handles("GatherElements")
def gather_elements(node: Node, new: Emitter) -> Tensor:
    x, indices, axis = node.input(0), node.input(1), node.axis(0)
    places = np.indices(indices.shape)
    places[axis] = 0
    offsets = _from_the_front(indices, x.shape[axis], new)
    stride, starts = math.prod(x.shape[axis + 1 :]), np.ravel_multi_index(tuple(places), x.shape)
    positions = new.affine(offsets, new.constant(stride, "int32"), new.constant(starts, "int32"))
    return new.emit("GATHER", [new.shaped(x, (x.size,)), positions], indices.shape, _part_of(x, indices.shape, new))


@handles("GatherND")
def gather_nd(node: Node, new: Emitter) -> Tensor:
    x, indices = node.input(0), node.input(1)
    if node.get("batch_dims"):
        raise UnsupportedError("has batch_dims")
    depth = indices.shape[-1]
    shape = (*indices.shape[:-1], *x.shape[depth:])
    indices = _from_the_front(indices, x.shape[:depth], new)
    return new.emit("GATHER_ND", [x, indices], shape, _part_of(x, shape, new))


@handles("ScatterND")
def scatter_nd(node: Node, new: Emitter) -> Tensor:
    """PyTorch writes `x[..., 2:4] = y` so. Where the indices make such a slice, the parts are simply joined."""
    x, indices, updates = node.input(0), node.constant(1, "indices"), node.input(2)
    if node.get("reduction", "none") != "none":
        raise UnsupportedError("has a reduction")
    # Where each element of the result comes from, with the updates numbered after the elements of x.
    sources, numbers = np.arange(x.size).reshape(x.shape), x.size + np.arange(updates.size)
    sources[tuple(np.moveaxis(indices, -1, 0))] = numbers.reshape(updates.shape)
    for axis, size in enumerate(x.shape):
        written = np.flatnonzero(np.moveaxis(sources, axis, 0).reshape(size, -1)[:, 0] >= x.size).tolist()
        block = sources.take(written, axis)
        if written and np.ptp(written) < len(written) and np.array_equal(block.ravel(), numbers):
            before, after = (new.sliced(x, axis, kept) for kept in (range(written[0]), range(written[-1] + 1, size)))
            return new.joined([before, new.shaped(updates, block.shape), after], axis)
    both = new.joined([new.shaped(each, (each.size,)) for each in (x, updates)], 0)
    return new.shaped(new.picked(both, 0, sources.ravel()), x.shape)


@handles("TopK")
def top_k(node: Node, new: Emitter) -> list[Tensor]:
    axis, (count,) = node.axis(-1), node.listed("k", 1)
    x, largest = new.with_axis_moved(node.input(0), axis, -1), node.get("largest", 1)
    if not 0 < count <= x.shape[-1]:
        raise ValueError(f"there are no {count} elements to choose")
    if not largest and x.dtype not in ("float32", "int32"):
        raise UnsupportedError(f"seeks the smallest of {x.dtype}")
    shape = (*x.shape[:-1], count)
    values, indices = x.but(name=new.name("values"), shape=shape), new.result(shape, "int32")
    new.append("TOPK_V2", [x if largest else new.unary("NEG", x), new.constant(count, "int32")], [values, indices])
    return [new.with_axis_moved(each, -1, axis) for each in (values if largest else new.unary("NEG", values), indices)]


@handles("Trilu")
def triangle(node: Node, new: Emitter) -> Tensor:
    x, (diagonal,) = node.input(0), node.listed("k", 1) or [0]
    kept = (np.triu if node.get("upper", 1) else np.tril)(np.ones(x.shape[-2:]), diagonal)
    return new.selected(new.constant(kept, "bool"), x, new.constant(0, x.dtype))


def _from_the_front(indices: Tensor, size: int | tuple[int, ...], new: Emitter) -> Tensor:
    """TFLite takes no negative index."""
    return new.binary("FLOOR_MOD", indices, new.constant(size, "int32"), new.result(indices.shape, "int32"))


def _part_of(x: Tensor, shape: tuple[int, ...], new: Emitter) -> Tensor:
    """A tensor for some elements of `x`, which may be a constant."""
    result = new.result(shape, x.dtype.replace("int64", "int32"))
    return result.but(quantization=x.quantization) if x.is_quantized else result
