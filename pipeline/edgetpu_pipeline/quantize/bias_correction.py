"""Bias correction: removes from each bias the shift that rounding the weights causes on the average input."""

from dataclasses import replace

import numpy as np

from edgetpu_pipeline.graph.layers import Layer
from edgetpu_pipeline.quantize.observers import ActivationStatistics
from edgetpu_pipeline.quantize.weights import IntegerWeights


def correct_bias(layer: Layer, weights: IntegerWeights, seen: ActivationStatistics) -> IntegerWeights:
    """`seen` describes the layer's input. Nothing is run, so errors from earlier layers remain."""
    means = seen.rows.mean(0)
    if layer.depth % len(means):
        return weights
    shares = layer.tap_shares if layer.is_depthwise else np.repeat(layer.tap_shares, layer.depth)
    average_patch = layer.spread(means) * shares
    errors = layer.matrix - weights.matrix
    return replace(
        weights, bias=weights.bias + np.einsum("oi,oi->o", errors, np.broadcast_to(average_patch, errors.shape))
    )
