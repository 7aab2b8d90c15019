"""TFLite 2.5 and 2.6 run a Dense layer with a scale for each unit without an error, and return nonsense.

A convolution may have those scales, so the weights stay as they are.

    before:  x -> FULLY_CONNECTED (per-channel) -> y
    after:   x -> RESHAPE -> CONV_2D 1x1 (per-channel) -> RESHAPE -> y
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.axes import as_feature_map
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
    rows = as_feature_map(x.shape if x.shape[-1] == depth else (x.size // depth, depth))
    edit = Edit(op)
    result = edit.conv(
        edit.shaped(x, rows),
        edit.shaped(weights, (units, 1, 1, depth)),
        op.optional_input(2),
        padding="VALID",
        activation=op.activation,
        out=edit.like(op.output, (*rows[:3], units)),
    )
    return edit.copy(result, op.output)
