"""One matrix times a stack of vectors is one product of two matrices.

    BATCH_MATMUL(a of 1x2x400x32, b of 400x2x32x1)  ->   TRANSPOSE(BATCH_MATMUL(a, TRANSPOSE(b) of 1x2x32x400))

onnx2tf writes attention so, as in Ultralytics' own exports. The new transposes cancel with those around the product.
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.axes import permute
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("stacked-vectors", "A product with a batch does not map; one of two matrices can.", ["BATCH_MATMUL"])
def stacked_vectors(op: Operator, graph: Draft) -> Edit | None:
    y = op.output
    if y.rank < 4 or y.shape[0] == 1 or any(x.rank != y.rank for x in op.operands):
        return None
    position = int(op.input(0).shape[0] == 1)
    stack, matrix = op.input(position), op.input(1 - position)
    result_axis = y.rank - 2 + position  # The left operand gives the result's rows, and the right one its columns.
    if matrix.shape[0] != 1 or y.shape[result_axis] != 1:
        return None
    is_adjoint = op.options["adj_y" if position else "adj_x"]
    own_axis = y.rank - 1 - position if is_adjoint else result_axis
    new, order = Edit(op), _swapping_first(result_axis, y.rank)
    result = new.like(y, permute(y.shape, order))
    new.add(op.with_input(position, new.permuted(stack, _swapping_first(own_axis, y.rank))).but(outputs=(result,)))
    new.permuted(result, order, y)
    return new


def _swapping_first(axis: int, rank: int) -> list[int]:
    return [axis, *range(1, axis), 0, *range(axis + 1, rank)]
