"""Reads and changes the weights of convolutions and dense layers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgetpu_pipeline.graph import Operator, Quantization, Tensor
from edgetpu_pipeline.graph.kinds import WEIGHTED


def has_weights(op: Operator) -> bool:
    """Whether an operator has constant weights and bias, in the plain layout, and in the domain of its input."""
    if op.kind not in WEIGHTED or op.options.get("weights_format"):
        return False
    weights, bias = op.input(1), op.bias
    plain = weights.is_constant and weights.sparsity is None and weights.dtype == op.data_input.dtype
    if weights.dtype == "int8" and weights.quantization and any(weights.quantization.zero_points):
        return False  # Quantized as an activation, which no convolution takes.
    return plain and (bias is None or bias.is_constant)


def can_rescale(op: Operator) -> bool:
    """Weights that are on a grid, even one learned in training, must stay on it."""
    return has_weights(op) and op.input(1).quantization is None


def groups(op: Operator) -> int:
    return op.input(0).shape[3] // op.input(1).shape[3] if op.kind == "CONV_2D" else 1


def bias_values(op: Operator) -> np.ndarray:
    bias = op.bias
    return bias.values.ravel() if bias else np.zeros(op.input(1).shape[op.channel_axis], np.float32)


def with_values(op: Operator, weights: np.ndarray, bias: np.ndarray) -> Operator:
    """A float operator with other weights and another bias."""
    new_bias = Tensor.constant(f"{op.origin}/bias", bias.astype(np.float32))
    return op.with_input(1, holding(op.input(1), weights)).with_bias(new_bias)


def holding(weights: Tensor, values: np.ndarray) -> Tensor:
    """Other real values, in any shape, on the grid of `weights`. Values that were on it lose nothing."""
    return weights.but(shape=values.shape, data=np.ascontiguousarray(weights.stored(values)))


def take(constant: Tensor, indices: Sequence[int] | np.ndarray, axis: int) -> Tensor:
    """Some of a constant's slices, each with its own scale if it has one."""
    assert constant.data is not None
    data, grid = constant.data.take(indices, axis), constant.quantization
    if grid and grid.per_channel and (grid.axis == axis or constant.rank == 1):
        scales, zero_points = (tuple(np.take(values, indices)) for values in (grid.scales, grid.zero_points))
        grid = Quantization(scales, zero_points, grid.axis)
    return constant.but(shape=data.shape, data=data, quantization=grid)


def take_outputs(op: Operator, channels: Sequence[int] | np.ndarray) -> Operator:
    """The operator with the weights and the bias of some output channels only."""
    op = op.with_input(1, take(op.input(1), channels, op.channel_axis))
    return op.with_bias(take(bias, channels, 0)) if (bias := op.bias) else op


def rearranged(weights: Tensor, data: np.ndarray, channel_axis: int) -> Tensor:
    """The same stored weights in another arrangement, whose output channels are on `channel_axis`."""
    grid = weights.quantization and replace(weights.quantization, axis=channel_axis)
    return weights.but(shape=data.shape, data=np.ascontiguousarray(data), quantization=grid)


def settings(conv: Operator) -> dict[str, Any]:
    """A convolution's options, as `Builder.conv` takes them."""
    options = conv.options
    return {
        "stride": (options["stride_h"], options["stride_w"]),
        "dilation": (options["dilation_h_factor"], options["dilation_w_factor"]),
        "padding": options["padding"],
        "activation": conv.activation,
    }
