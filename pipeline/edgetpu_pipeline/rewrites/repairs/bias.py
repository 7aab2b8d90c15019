"""An 8-bit layer needs an int32 bias whose scale is the input's times the weights'.

    before:  CONV_2D (int8 weights, bias int64, float, on another scale, or absent)
    after:   CONV_2D (int8 weights, bias int32)

Where a channel's weights are so small that its bias would not fit, they move to a coarser scale.
"""

from dataclasses import replace

import numpy as np

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.kinds import CONVOLUTIONS, WEIGHTED
from edgetpu_pipeline.graph.qparams import MAX_BIAS, is_8_bit, product_scales, quantized_bias
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_SCALE_TOLERANCE = 0.02  # Of the output's scale, as in TFLite's own check.


@rewrite("int32-bias", "Old runtimes need an int32 bias, on the scale of the products.", WEIGHTED)
def int32_bias(op: Operator, graph: Draft) -> Edit | None:
    x, weights, bias = op.data_input, op.input(1), op.bias
    if not (is_8_bit(x) and is_8_bit(weights) and is_8_bit(op.output) and weights.is_constant):
        return None
    if bias is None and op.kind not in CONVOLUTIONS:
        return None
    if bias and (not bias.is_constant or _is_sound(bias, product_scales(x, weights), op.output)):
        return None
    return Edit(op).add(with_int32_bias(op))


def with_int32_bias(op: Operator) -> Operator:
    """For a layer whose input and weights are 8-bit."""
    x, weights, bias = op.data_input, op.input(1), op.bias
    if bias is None and op.kind not in CONVOLUTIONS:
        return op
    values = _real_values(bias, product_scales(x, weights)) if bias else np.zeros(op.output.shape[-1])
    weights = _coarsened(weights, np.abs(values) / (_scales(x) * MAX_BIAS))
    return op.with_input(1, weights).with_bias(quantized_bias(Edit(op).name("constant"), values, x, weights))


def _scales(tensor: Tensor) -> np.ndarray:
    assert tensor.quantization
    return np.array(tensor.quantization.scales)


def _is_sound(bias: Tensor, needed: np.ndarray, output: Tensor) -> bool:
    if bias.dtype != "int32" or not bias.quantization:
        return bias.dtype == "int32"
    # Only layers with one scale are checked. The others never read the bias's own.
    tolerance = max(_SCALE_TOLERANCE * _scales(output)[0], 1e-6 * needed[0])
    return len(needed) > 1 or abs(_scales(bias)[0] - needed[0]) <= tolerance


def _real_values(bias: Tensor, needed: np.ndarray) -> np.ndarray:
    stored = np.asarray(bias.data, np.float64).ravel()
    return stored if bias.is_float else stored * (_scales(bias) if bias.quantization else needed)


def _coarsened(weights: Tensor, least_scales: np.ndarray) -> Tensor:
    assert weights.quantization
    scales = np.maximum(_scales(weights), least_scales if weights.quantization.per_channel else least_scales.max())
    if np.array_equal(scales, _scales(weights)):
        return weights
    qparams = replace(weights.quantization, scales=tuple(scales))
    return Tensor.quantized(weights.name, weights.values, qparams, weights.dtype)
