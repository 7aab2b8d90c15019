"""A bias or an activation moves ahead of a reshape, to reach its layer. Conv1D and Dense on sequences need this.

    RELU(ADD(RESHAPE(CONV_2D(x)), bias))  ->   RESHAPE(RELU(ADD(CONV_2D(x), bias)))

There it is folded or fused.
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.graph.kinds import CLAMPS, WEIGHTED
from edgetpu_pipeline.rewrites.arithmetic import AFFINE, affine
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("past-reshapes", "A reshape keeps a bias or an activation from its layer.", [*AFFINE, *CLAMPS])
def past_reshapes(op: Operator, graph: Draft) -> Edit | None:
    if not op.output.is_float or len(op.computed_inputs) != 1 or not (op.kind in CLAMPS or affine(op)):
        return None
    reshape = graph.private_producer(op.computed_inputs[0], "RESHAPE")
    if reshape is None or not (layer := graph.private_producer(reshape.input(0), *WEIGHTED)):
        return None
    if layer.activation != "NONE" or layer.output.shape[-1:] != op.output.shape[-1:]:
        return None
    new = Edit(op)
    early = new.like(op.output, layer.output.shape)
    vectors = {tensor: new.shaped(tensor, [tensor.size]) for tensor in op.operands if tensor.is_constant}
    new.add(op.substitute({**vectors, reshape.output: layer.output, op.output: early}))
    new.reshape(early, op.output.shape, op.output)
    return new
