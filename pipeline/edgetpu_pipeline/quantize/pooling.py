"""Gives a global average a grid of its own.

    AVERAGE_POOL_2D(x, as large as x)  ->  MEAN(x)

A pool must keep its input's scale, though an average spans a small part of that range. A mean may rescale.
"""

from edgetpu_pipeline.edgetpu.target.rules import judge
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Builder, Graph, Operator

_LEAST_POSITIONS = 16  # An average of fewer is nearly as wide as its input.


def with_finer_averages(graph: Graph) -> Graph:
    replacements = {}
    for op in filter(_is_global_average, graph.operators):
        builder = Builder(op.origin)
        builder.reduce("MEAN", op.input(0), (1, 2), out=op.output)
        if judge(builder.operators[0], Target(), as_quantized=True).status == "maps":
            replacements[op] = builder.operators
    return graph.splice(replacements)


def _is_global_average(op: Operator) -> bool:
    if op.kind != "AVERAGE_POOL_2D" or op.activation != "NONE" or not op.output.is_float:
        return False
    height, width = op.options["filter_height"], op.options["filter_width"]
    covers_all = op.input(0).shape[1:3] == (height, width) and op.output.shape[1:3] == (1, 1)
    return covers_all and height * width >= _LEAST_POSITIONS
