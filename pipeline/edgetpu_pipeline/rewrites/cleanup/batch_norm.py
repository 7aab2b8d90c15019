"""A constant scale or shift after a layer, as batch norm leaves, moves into its weights and bias.

    ADD(MUL(CONV_2D(x, w, b), scale), shift)  ->   CONV_2D(x, w * scale, b * scale + shift)

That saves two operators, and their rounding in 8 bits. Weights with learned scales take only the shift.
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.graph.kinds import WEIGHTED
from edgetpu_pipeline.graph.layers import Layer, can_rescale, has_weights, with_values
from edgetpu_pipeline.rewrites.arithmetic import AFFINE, affine
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("batch-norm", "A constant scale or shift fits into the weights before it.", AFFINE)
def batch_norm(op: Operator, graph: Draft) -> Edit | None:
    if not (line := affine(op)) or not (layer := graph.private_producer(line.x, *WEIGHTED)):
        return None
    only_shifts = line.x.is_float and has_weights(layer) and (line.scale == 1).all()
    if layer.activation != "NONE" or not (only_shifts or can_rescale(layer)):
        return None
    weights = layer.input(1)
    per_output = line.scale.reshape([-1 if axis == layer.channel_axis else 1 for axis in range(weights.rank)])
    folded = with_values(layer, weights.values * per_output, Layer(layer).bias * line.scale + line.shift)
    return Edit(op).add(folded.with_options(fused_activation_function=op.activation).but(outputs=op.outputs))
