"""An 8-bit layer needs an int32 bias whose scale is the input's times the weights'.

    before:  CONV_2D (int8 weights, bias int64, float, on another scale, or absent)
    after:   CONV_2D (int8 weights, bias int32)

Where a channel's weights are so small that its bias would not fit, they move to a coarser scale.
"""

from dataclasses import replace

import numpy as np

from edgetpu_pipeline.graph import Operator, Quantization, Tensor
from edgetpu_pipeline.rewrites.draft import Draft
from edgetpu_pipeline.rewrites.edit import Edit
from edgetpu_pipeline.rewrites.engine import rewrite
from edgetpu_pipeline.rewrites.repairs.io_types import is_8_bit

_LARGEST_BIAS = 2**30  # Half of int32, which leaves room for the sum of products.
_SCALE_TOLERANCE = 0.02  # Of the output's scale, as in TFLite's own check.
_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")


@rewrite(
    "int32-bias",
    "Old runtimes need an int32 bias, on the scale of the products.",
    (*_CONVOLUTIONS, "TRANSPOSE_CONV", "FULLY_CONNECTED"),
)
def int32_bias(op: Operator, graph: Draft) -> Edit | None:
    input_at, bias_at = (2, 3) if op.kind == "TRANSPOSE_CONV" else (0, 2)
    x, weights, bias = op.input(input_at), op.input(1), op.optional_input(bias_at)
    if not (is_8_bit(x) and is_8_bit(weights) and is_8_bit(op.output) and weights.is_constant):
        return None
    if bias is None and op.kind not in _CONVOLUTIONS:
        return None
    if bias and (not bias.is_constant or _is_sound(bias, _scales(x) * _scales(weights), op.output)):
        return None
    values = _real_values(bias, _scales(x) * _scales(weights)) if bias else np.zeros(op.output.shape[-1])
    weights = _leaving_room(weights, np.abs(values) / (_scales(x) * _LARGEST_BIAS))
    scales = _scales(x) * _scales(weights)
    grid = Quantization(tuple(scales), (0,) * len(scales))
    edit = Edit(op)
    mended = edit.constant(grid.quantize(values, "int32"), "int32", grid)
    return edit.add(op.with_input(1, weights).with_input(bias_at, mended))


def _scales(tensor: Tensor) -> np.ndarray:
    assert tensor.quantization
    return np.array(tensor.quantization.scales)


def _is_sound(bias: Tensor, product_scales: np.ndarray, output: Tensor) -> bool:
    if bias.dtype != "int32" or not bias.quantization:
        return bias.dtype == "int32"
    # Only layers with one scale are checked. The others never read the bias's own.
    tolerance = max(_SCALE_TOLERANCE * _scales(output)[0], 1e-6 * product_scales[0])
    return len(product_scales) > 1 or abs(_scales(bias)[0] - product_scales[0]) <= tolerance


def _real_values(bias: Tensor, product_scales: np.ndarray) -> np.ndarray:
    stored = np.asarray(bias.data, np.float64).ravel()
    return stored if bias.is_float else stored * (_scales(bias) if bias.quantization else product_scales)


def _leaving_room(weights: Tensor, least_scales: np.ndarray) -> Tensor:
    assert weights.quantization
    scales = np.maximum(_scales(weights), least_scales if weights.quantization.per_channel else least_scales.max())
    if np.array_equal(scales, _scales(weights)):
        return weights
    grid = replace(weights.quantization, scales=tuple(scales))
    return Tensor.constant(weights.name, grid.quantize(weights.values, weights.dtype), grid)
