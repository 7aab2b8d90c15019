"""A transpose before a flatten and a dense layer becomes a new order of the weights.

    FULLY_CONNECTED(RESHAPE(TRANSPOSE(x)), w)  ->   FULLY_CONNECTED(RESHAPE(x), w with its columns reordered)

This is how a channels-first classifier ends, and its last transpose is often too large to map.
"""

from collections.abc import Iterable

import numpy as np

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.layers import has_weights, take
from edgetpu_pipeline.rewrites.axes import inverse, order_of
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("flatten", "A dense layer can read its input in any order.", ["TRANSPOSE"])
def flatten(op: Operator, graph: Draft) -> Edit | None:
    layers = dense_readers(graph.consumers(op.output), op.output, graph)
    if not layers or op.output in graph.outputs or not (order := order_of(op)):
        return None
    columns = np.arange(op.output.size).reshape(op.output.shape).transpose(inverse(order)).ravel()
    new = Edit(op)
    for layer in layers:
        flat = new.shaped(op.input(0), layer.input(0).shape)
        new.add(layer.with_input(0, flat).with_input(1, take(layer.input(1), columns, 1)))
    return new


def dense_readers(readers: Iterable[Operator], x: Tensor, graph: Draft) -> list[Operator]:
    """The dense layers that take all of `x` as one row, provided that `readers` lead to nothing else."""
    layers: list[Operator] = []
    for reader in readers:
        flattens = reader.kind == "RESHAPE" and reader.output not in graph.outputs
        layers += graph.consumers(reader.output) if flattens else [reader]
    whole = all(op.kind == "FULLY_CONNECTED" and has_weights(op) and op.input(1).shape[1] == x.size for op in layers)
    return layers if whole else []
