"""TFLite 2.5 and 2.6 run a Dense layer with a scale for each unit without an error, and return nonsense.

A convolution may have those scales, so the weights stay as they are.

    before:  x -> FULLY_CONNECTED (per-channel) -> y
    after:   x -> RESHAPE -> CONV_2D 1x1 (per-channel) -> RESHAPE -> y
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite
from edgetpu_pipeline.rewrites.legalize.dense import as_convolution


@rewrite("per-channel-dense", "Old runtimes misread a Dense layer with a scale for each unit.", ["FULLY_CONNECTED"])
def per_channel_dense(op: Operator, graph: Draft) -> Edit | None:
    x, weights = op.input(0), op.input(1)
    if not (x.dtype == weights.dtype == "int8" and weights.is_constant and not weights.sparsity):
        return None
    return as_convolution(op) if weights.quantization and weights.quantization.per_channel else None
