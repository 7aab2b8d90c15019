"""A matrix product with a constant is a dense layer.

    BATCH_MATMUL(x, w)  ->   FULLY_CONNECTED(x, w transposed)
    BATCH_MATMUL(w, x)  ->   TRANSPOSE(FULLY_CONNECTED(TRANSPOSE(x), w))

A product of two computed matrices, as in attention, keeps its form.
"""

import math

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.rewrites.arithmetic import is_real
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("matmul", "A product with a constant is a dense layer, which is proven to map.", ["BATCH_MATMUL"])
def matmul(op: Operator, graph: Draft) -> Edit | None:
    a, b = op.operands
    if a.is_constant == b.is_constant:
        return None
    x, constant = (b, a) if a.is_constant else (a, b)
    if constant.size != math.prod(constant.shape[-2:]) or constant.dtype != x.dtype or not is_real(op.output):
        return None
    # A constant on the left is one on the right of the transposed product.
    flip_a, flip_b = op.options["adj_x"], op.options["adj_y"]
    flip_x, flip_weights = (not flip_b, flip_a) if a.is_constant else (flip_a, not flip_b)
    matrix = constant.values.reshape(constant.shape[-2:])
    new = Edit(op)
    weights = new.weights(matrix.T if flip_weights else matrix, x)
    rows = _flipped(x, new) if flip_x else x
    result = new.like(op.output, (*rows.shape[:-1], weights.shape[0]))
    new.emit("FULLY_CONNECTED", [rows, weights, None], result.shape, result, keep_num_dims=True)
    return new.copy(_flipped(result, new) if a.is_constant else result, op.output)


def _flipped(x: Tensor, new: Edit) -> Tensor:
    return new.permuted(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))
