"""TFLite 2.5 and 2.6 run a Dense layer with a scale for each unit without an error, and return nonsense.

A convolution may have those scales, so the weights stay as they are.

    before:  x -> FULLY_CONNECTED (per-channel) -> y
    after:   x -> RESHAPE -> CONV_2D 1x1 (per-channel) -> RESHAPE -> y
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.draft import Draft
from edgetpu_pipeline.rewrites.edit import Edit
from edgetpu_pipeline.rewrites.engine import rewrite


@rewrite("per-channel-dense", "Old runtimes misread a Dense layer with a scale for each unit.", ["FULLY_CONNECTED"])
def per_channel_dense(op: Operator, graph: Draft) -> Edit | None:
    x, weights = op.input(0), op.input(1)
    if not (x.dtype == weights.dtype == "int8" and weights.is_constant and not weights.sparsity):
        return None
    if not (weights.quantization and weights.quantization.per_channel):
        return None
    units, depth = weights.shape
    # Keep the rows in the shape that they have, if that is one a convolution can take.
    rows = (1, 1, *x.shape[:-1])[-3:] if x.shape[-1] == depth and x.shape[0] == 1 and 1 < x.rank <= 4 else None
    rows = rows or (1, 1, x.size // depth)
    edit = Edit(op)
    result = edit.conv(
        edit.shaped(x, (*rows, depth)),
        edit.shaped(weights, (units, 1, 1, depth)),
        op.optional_input(2),
        padding="VALID",
        activation=op.activation,
        out=edit.like(op.output, (*rows, units)),
    )
    return edit.copy(result, op.output)
