"""A dense layer on a large flattened map is a sum of dense layers, each on a band of its rows.

    FULLY_CONNECTED(RESHAPE(x), w)  ->   ADD(FULLY_CONNECTED(RESHAPE(x[:, :28]), w[:, :n]), FULLY_CONNECTED(...))

A quantized layer stays as it is: without data, the range of a partial sum is not known.
"""

from functools import partial, reduce

from edgetpu_pipeline.edgetpu.target import limits
from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.layers import has_weights, take
from edgetpu_pipeline.rewrites.axes import is_feature_map
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("wide-dense", "So many inputs map only in parts.", ["FULLY_CONNECTED"], for_unmapped=True)
def wide_dense(op: Operator, graph: Draft) -> Edit | None:
    flatten = graph.producer(op.input(0), "RESHAPE")
    x = (flatten or op).input(0)
    if not (x.is_float and has_weights(op) and is_feature_map(x) and op.input(1).shape[1] == x.size):
        return None
    row = x.size // x.shape[1]
    band = limits.PROVEN_DENSE_INPUTS // row
    if not 0 < band < x.shape[1]:
        return None
    new = Edit(op)
    sums: list[Tensor] = []
    for start in range(0, x.shape[1], band):
        part = new.slice(x, 1, start, min(start + band, x.shape[1]))
        weights = take(op.input(1), range(start * row, start * row + part.size), 1)
        sums.append(new.dense(new.shaped(part, (1, part.size)), weights, None if sums else op.bias))
    total = reduce(partial(new.binary, "ADD"), sums[:-1])
    return new.copy(new.binary("ADD", total, sums[-1], activation=op.activation), op.output)
