"""A layer's weights in int8, at scales that keep its bias and its multiplier within the kernel's bounds."""

from dataclasses import dataclass

import numpy as np

from edgetpu_pipeline.graph.layers import Layer
from edgetpu_pipeline.graph.qparams import MAX_BIAS, MAX_WEIGHT
from edgetpu_pipeline.quantize.qparams import QParams

_LEAST_MULTIPLIER = 2.0**-24


@dataclass(frozen=True)
class IntegerWeights:
    """`quantized` is the layer's matrix in int8, with one of `scales` for each row. The bias is still real."""

    quantized: np.ndarray
    scales: np.ndarray
    bias: np.ndarray

    @property
    def matrix(self) -> np.ndarray:
        return self.quantized * self.scales[:, None]


def weight_scales(layer: Layer, matrix: np.ndarray, qparams: QParams) -> np.ndarray:
    """One scale for each row. They are all alike in a Dense layer: TFLite 2.5 misreads it otherwise."""
    input_scale, output_scale = qparams[layer.input].scale, qparams[layer.op.output].scale
    unity = output_scale / input_scale  # The scale at which the kernel's multiplier is 1.
    if learned := layer.weights.quantization:
        scales = np.broadcast_to(np.array(learned.scales), layer.channels)
    else:
        scales = np.maximum(matrix.max(1), -matrix.min(1)).astype(np.float64) / MAX_WEIGHT
    # A bias too large even at unity saturates the output, and still does so when it is cut down.
    for_bias = np.minimum(np.abs(layer.bias.astype(np.float64)) / input_scale / (MAX_BIAS / 2), unity / 2)
    scales = np.maximum(np.maximum(scales, for_bias), unity * _LEAST_MULTIPLIER)
    return (np.full_like(scales, scales.max()) if layer.is_dense else scales).astype(np.float32)


def nearest_weights(layer: Layer, qparams: QParams) -> IntegerWeights:
    matrix = layer.matrix
    scales = weight_scales(layer, matrix, qparams)
    quantized = np.rint(matrix / scales[:, None])
    lowest = -MAX_WEIGHT - 1 if layer.weights.quantization else -MAX_WEIGHT  # PyTorch also uses -128.
    return IntegerWeights(np.clip(quantized, lowest, MAX_WEIGHT, out=quantized).astype(np.int8), scales, layer.bias)
