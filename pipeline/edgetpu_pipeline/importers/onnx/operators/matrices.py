"""Matrix products. One with constant weights is a dense layer."""

import numpy as np

from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.importers.onnx.emitter import Emitter
from edgetpu_pipeline.importers.onnx.handlers import handles
from edgetpu_pipeline.importers.onnx.node import Node, UnsupportedError


@handles("Gemm")
def gemm(node: Node, new: Emitter) -> Tensor:
    a, b, c = node.input(0), node.input(1), node.optional(2)
    alpha, beta = node.get("alpha", 1.0), node.get("beta", 1.0)
    a, b = (_flipped(x, new) if node.get(name) and x.rank > 1 else x for name, x in (("transA", a), ("transB", b)))
    if a.rank > 2 and a.shape[-1] != b.shape[0]:  # Old exporters leave the flattening to Gemm.
        a = new.shaped(a, (a.shape[0], a.size // a.shape[0]))
    is_bias = c is not None and c.is_constant and c.shape in ((b.shape[1],), (1, b.shape[1]))
    if c and is_bias and a.rank > 1 and b.is_constant and alpha == beta == 1:
        return _dense(a, b, new.shaped(c, (c.size,)), new)
    product = new.affine(matmul(node.but(inputs=(a, b)), new), alpha)
    if c is None or beta == 0:
        return product
    return new.affine(product, None, c.values * beta if c.is_constant else new.affine(c, beta))


@handles("MatMul")
def matmul(node: Node, new: Emitter) -> Tensor:
    a, b = node.input(0), node.input(1)
    left = new.shaped(a, (1, a.size)) if a.rank == 1 else a
    right = new.shaped(b, (b.size, 1)) if b.rank == 1 else b
    y = product_of(left, right, new)
    rows, columns = y.shape[-2:-1] if a.rank > 1 else (), y.shape[-1:] if b.rank > 1 else ()
    return new.shaped(y, (*y.shape[:-2], *rows, *columns))


def product_of(a: Tensor, b: Tensor, new: Emitter) -> Tensor:
    """The product of two matrices, or of two stacks of them."""
    if a.shape[-1] != b.shape[-2]:
        raise ValueError("the matrices do not fit")
    if not (a.is_float and b.is_float):
        raise UnsupportedError("multiplies integers")
    if b.is_constant and b.rank == 2:
        return _dense(a, b, None, new)
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return new.emit("BATCH_MATMUL", [a, b], shape)


def _flipped(x: Tensor, new: Emitter) -> Tensor:
    return new.with_axis_moved(x, -1, -2)


def _dense(x: Tensor, weights: Tensor, bias: Tensor | None, new: Emitter) -> Tensor:
    """`weights` are (in, out)."""
    depth, units = weights.shape
    if x.shape[-1] != depth:
        raise ValueError(f"its weights are for {depth} inputs")
    inputs = [x, _flipped(weights, new), bias or new.constant(np.zeros(units))]
    return new.emit("FULLY_CONNECTED", inputs, (*x.shape[:-1], units), keep_num_dims=x.rank > 2)
