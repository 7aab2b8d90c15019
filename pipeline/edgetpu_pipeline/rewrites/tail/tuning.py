"""Restates a tail's operators in forms that TFLite 2.5 has, and runs quickly."""

from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.rewrites.draft import Draft
from edgetpu_pipeline.rewrites.edit import Edit
from edgetpu_pipeline.rewrites.engine import rewrite, run


@rewrite("int32-indices", "TFLite 2.5 has no arithmetic on int64.", ["ADD", "SUB", "MUL", "DIV"])
def int32_indices(op: Operator, graph: Draft) -> Edit | None:
    """Indices into a tensor fit in 32 bits.

    before:  a, b (int64) -> ADD -> y
    after:   a, b -> CAST -> ADD (int32) -> CAST -> y
    """
    if op.output.dtype != "int64":
        return None
    edit = Edit(op)

    def narrowed(x: Tensor) -> Tensor:
        if x.is_constant:
            return edit.constant(x.values, "int32")
        return edit.unary("CAST", x, edit.like(x).but(dtype="int32"), in_data_type="int64", out_data_type="int32")

    result = edit.like(op.output).but(dtype="int32")
    edit.add(op.but(inputs=tuple(map(narrowed, op.operands)), outputs=(result,)))
    edit.unary("CAST", result, op.output, in_data_type="int32", out_data_type="int64")
    return edit


def tune_for_board(tail: Graph) -> Graph:
    return run(Draft(tail), [int32_indices]).graph
