"""Operators that read a shape, or change nothing but the shape."""

import math

from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.importers.onnx.emitter import Emitter
from edgetpu_pipeline.importers.onnx.handlers import handles
from edgetpu_pipeline.importers.onnx.node import Node, UnsupportedError


@handles("Shape")
def shape(node: Node, new: Emitter) -> Tensor:
    return new.constant(node.input(0).shape[node.get("start") : node.get("end")], "int64")


@handles("Size")
def size(node: Node, new: Emitter) -> Tensor:
    return new.constant(node.input(0).size, "int64")


@handles("Identity", folds=False)
def identity(node: Node, new: Emitter) -> Tensor:
    return node.input(0)


@handles("Dropout", folds=False)
def dropout(node: Node, new: Emitter) -> Tensor:
    if any(node.listed("training_mode", 2)) and node.listed("ratio", 1) != [0]:
        raise UnsupportedError("is in training mode: call model.eval() before the export")
    return node.input(0)


@handles("Reshape")
def reshape(node: Node, new: Emitter) -> Tensor:
    x, sizes = node.input(0), node.listed("shape", 1)
    if not node.get("allowzero"):
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.size // -math.prod(sizes)
    if min(sizes, default=0) < 0:
        raise ValueError(f"{sizes} is no shape")
    return new.shaped(x, sizes)


@handles("Flatten")
def flatten(node: Node, new: Emitter) -> Tensor:
    x, axis = node.input(0), node.get("axis", 1)
    return new.shaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@handles("Squeeze")
def squeeze(node: Node, new: Emitter) -> Tensor:
    x = node.input(0)
    axes = [range(x.rank)[axis] for axis in node.listed("axes", 1)]
    return new.shaped(x, [size for axis, size in enumerate(x.shape) if (axis not in axes if axes else size != 1)])


@handles("Unsqueeze")
def unsqueeze(node: Node, new: Emitter) -> Tensor:
    x, axes = node.input(0), node.listed("axes", 1)
    sizes = list(x.shape)
    for axis in sorted(range(x.rank + len(axes))[axis] for axis in axes):
        sizes.insert(axis, 1)
    return new.shaped(x, sizes)
