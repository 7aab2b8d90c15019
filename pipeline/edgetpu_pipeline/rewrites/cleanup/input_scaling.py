"""A constant scale or shift before a layer moves into its weights and bias.

    CONV_2D(ADD(MUL(x, scale), shift), w, b)  ->   CONV_2D(x, w * scale, b + w . shift)

A reshape that keeps the channels may lie between. A shift stays where the layer pads, since the border would
no longer be zero.
"""

import numpy as np

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.graph.kinds import CONVOLUTIONS
from edgetpu_pipeline.graph.layers import Layer, can_rescale, groups, with_values
from edgetpu_pipeline.rewrites.arithmetic import AFFINE, Affine, affine
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("input-scaling", "A constant scale or shift fits into the weights after it.", AFFINE)
def input_scaling(op: Operator, graph: Draft) -> Edit | None:
    if op.activation != "NONE" or op.output in graph.outputs or not (line := affine(op)):
        return None
    readers = {op.output: list(graph.consumers(op.output))}
    for reshape in graph.consumers(op.output):
        y = reshape.output
        if reshape.kind == "RESHAPE" and y.shape[-1:] == op.output.shape[-1:] and y not in graph.outputs:
            readers[op.output].remove(reshape)
            readers[y] = list(graph.consumers(y))
    if not all(_can_absorb(layer, line) for layers in readers.values() for layer in layers):
        return None
    new = Edit(op)
    for tensor, layers in readers.items():
        shaped = line._replace(x=new.shaped(line.x, tensor.shape))
        new.add(*(absorbing(layer, shaped) for layer in layers))
    return new


def absorbing(layer: Operator, line: Affine) -> Operator:
    """A layer that reads `line.x`, and gives what `layer` gave on the scaled and shifted values."""
    weights = layer.input(1).values
    if layer.kind == "DEPTHWISE_CONV_2D":
        scale, shift = (np.repeat(values, weights.shape[3] // len(values)) for values in (line.scale, line.shift))
        offsets = weights.sum(axis=(0, 1, 2)) * shift
    else:
        scale, shift = (np.tile(values, weights.shape[-1] // len(values)) for values in (line.scale, line.shift))
        offsets = (weights @ shift).reshape(len(weights), -1).sum(axis=1)
    return with_values(layer, weights * scale, Layer(layer).bias + offsets).substitute({layer.data_input: line.x})


def _can_absorb(layer: Operator, line: Affine) -> bool:
    if not can_rescale(layer) or groups(layer) > 1 or layer.input(1).shape[-1] % len(line.scale):
        return False
    if not line.shift.any() or layer.kind == "FULLY_CONNECTED":
        return True
    return layer.kind in CONVOLUTIONS and (layer.options["padding"] == "VALID" or layer.input(1).shape[1:3] == (1, 1))
