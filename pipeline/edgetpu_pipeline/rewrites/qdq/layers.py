"""A layer whose weights are on a grid takes its integers back.

    QUANTIZE(CONV_2D(DEQUANTIZE(x), weights on a grid, bias))  ->   CONV_2D(x, 8-bit weights, int32 bias)

Only the int8 kernels take a scale for each channel, and only the uint8 kernels a zero point in the weights. Where the
activations have the other type, a QUANTIZE on either side changes it, and no value.
"""

import numpy as np

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.kinds import WEIGHTED
from edgetpu_pipeline.graph.qparams import retyped
from edgetpu_pipeline.rewrites.draft import Draft
from edgetpu_pipeline.rewrites.edit import Edit
from edgetpu_pipeline.rewrites.engine import rewrite
from edgetpu_pipeline.rewrites.qdq.operands import add_writing, in_type, rounded_by, steps_of, stored_constant
from edgetpu_pipeline.rewrites.repairs.bias import product_scales, with_int32_bias
from edgetpu_pipeline.rewrites.weights import has_weights

_SAME_SCALE = 1e-6  # A product of two scales, rounded to float32 in one order or another.


def layer_between_grids(quantize: Operator, graph: Draft) -> Operator | None:
    """The float layer that `quantize` rounds, if its input is on a grid too."""
    layer = rounded_by(quantize, graph, *WEIGHTED)
    return layer if layer and has_weights(layer) and steps_of(layer.data_input, graph) else None


@rewrite("integer-layer", "The layer keeps the source's integer weights, bias and grids.", ["QUANTIZE"])
def integer_layer(op: Operator, graph: Draft) -> Edit | None:
    if not (layer := layer_between_grids(op, graph)) or not (grid := layer.input(1).quantization):
        return None
    x, weights = steps_of(layer.data_input, graph), stored_constant(layer.input(1))
    assert x
    dtype = "int8" if grid.per_channel else "uint8" if grid.zero_point else x.dtype
    edit = Edit(layer)
    layer = layer.substitute({layer.data_input: in_type(x, dtype, edit), layer.input(1): retyped(weights, dtype)})
    return add_writing(layer if _can_keep_bias(layer) else with_int32_bias(layer), op.output, dtype, edit)


def _can_keep_bias(layer: Operator) -> bool:
    """Whether it counts in steps of the products, and leaves room for their largest sum."""
    bias = layer.bias
    if bias is None or bias.data is None or not (bias.is_quantized and bias.quantization):
        return False
    own, needed = np.array(bias.quantization.scales), product_scales(layer)
    if own.shape != needed.shape or not np.allclose(own, needed, rtol=_SAME_SCALE, atol=0):
        return False
    return bool((np.abs(bias.data.astype(np.int64)) + _largest_sums(layer) < 2**31).all())


def _largest_sums(layer: Operator) -> np.ndarray:
    weights: Tensor = layer.input(1)
    assert weights.data is not None and weights.quantization
    sizes = np.abs(weights.data.astype(np.int16) - weights.quantization.zero_points[0])
    others = tuple(axis for axis in range(weights.rank) if axis != layer.channel_axis)
    return sizes.sum(others, np.int64) * 255
