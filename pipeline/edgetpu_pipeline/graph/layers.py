"""Reads and changes the weights and the bias of convolutions and Dense layers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgetpu_pipeline.graph.kinds import WEIGHTED
from edgetpu_pipeline.graph.model import Graph, Operator
from edgetpu_pipeline.graph.tensor import Quantization, Tensor

# Positions among an LSTM's inputs. Each range is in the order of the gates: input, forget, cell, output.
LSTM_INPUT_WEIGHTS, LSTM_STATE_WEIGHTS, LSTM_BIASES = range(1, 5), range(5, 9), range(12, 16)


@dataclass(frozen=True)
class Layer:
    """A convolution or a Dense layer, as a matrix of weights that is applied to patches of the input.

    A patch lists the taps of the window in turn, and under each tap the input channels.
    A depthwise layer has one group of rows for each input channel, and a group sees only its own channel.
    """

    op: Operator

    @property
    def input(self) -> Tensor:
        return self.op.data_input

    @property
    def weights(self) -> Tensor:
        return self.op.input(1)

    @property
    def is_depthwise(self) -> bool:
        return self.op.kind == "DEPTHWISE_CONV_2D"

    @property
    def is_dense(self) -> bool:
        return self.op.kind == "FULLY_CONNECTED"

    @property
    def channels(self) -> int:
        return self.weights.shape[self.op.channel_axis]

    @property
    def depth(self) -> int:
        """The number of values under one tap."""
        return self.weights.shape[1] if self.is_dense else self.input.shape[3]

    @property
    def tap_count(self) -> int:
        return 1 if self.is_dense else self.weights.shape[1] * self.weights.shape[2]

    @property
    def takes_bias(self) -> bool:
        """A transposed convolution is given none, since that would raise its version."""
        return self.op.kind != "TRANSPOSE_CONV" or self.op.bias is not None

    @property
    def matrix(self) -> np.ndarray:
        """One row for each output channel."""
        values = self.weights.values
        return values.reshape(-1, self.channels).T if self.is_depthwise else values.reshape(self.channels, -1)

    @property
    def bias(self) -> np.ndarray:
        return self.op.bias.values.ravel() if self.op.bias else np.zeros(self.channels, np.float32)

    @property
    def only_copies(self) -> bool:
        """Whether the weights are all 0 or 1, as in a channel shuffle that was written as a convolution."""
        values = self.weights.values
        return bool(values.flat[0] in (0, 1) and not self.bias.any() and np.isin(values, (0, 1)).all())

    @property
    def is_settled(self) -> bool:
        """Whether the weights are exact in 8 bits already, so that any change to them would lose."""
        return self.weights.quantization is not None or self.only_copies

    def shaped(self, matrix: np.ndarray) -> np.ndarray:
        """A matrix in the layout of the operator's weights."""
        return np.ascontiguousarray(matrix.T if self.is_depthwise else matrix).reshape(self.weights.shape)

    def spread(self, per_channel: np.ndarray) -> np.ndarray:
        """A value for each of the input's channels, laid out to broadcast against the matrix."""
        if self.is_depthwise:
            return np.repeat(per_channel, self.channels // len(per_channel))[:, None]
        return np.tile(per_channel, self.weights.size // self.channels // len(per_channel))[None, :]

    def with_tensors(self, weights: Tensor, bias: Tensor | None) -> Operator:
        inputs = self.op.with_input(1, weights).inputs[: self.op.bias_position]
        return self.op.but(inputs=(*inputs, bias) if bias else inputs)

    def with_values(self, matrix: np.ndarray, bias: np.ndarray) -> Operator:
        """The float operator with other weights. A scale learned for the old ones no longer applies."""
        name = self.weights.name
        weights = Tensor.constant(name, self.shaped(matrix).astype(np.float32, copy=False))
        return self.with_tensors(
            weights, Tensor.constant(f"{name}/bias", bias.astype(np.float32)) if self.takes_bias else None
        )

    def taps(self, positions: np.ndarray) -> np.ndarray:
        """For each of these output positions, the input position under each tap; -1 in the padding."""
        if self.is_dense:
            return positions[..., None]
        _, height, width, _ = self.input.shape
        image, row, column = np.unravel_index(positions, self.op.output.shape[:3])
        rows, columns = self._reads(1, "h")[row][..., :, None], self._reads(2, "w")[column][..., None, :]
        within = (image[..., None, None] * height + rows) * width + columns
        return np.where((rows < 0) | (columns < 0), -1, within).reshape(*positions.shape, -1)

    @property
    def reads_padding(self) -> bool:
        return not self.is_dense and bool((self._reads(1, "h") < 0).any() or (self._reads(2, "w") < 0).any())

    @property
    def tap_shares(self) -> np.ndarray:
        """For each tap, the share of the output positions at which it falls on the input."""
        if self.is_dense:
            return np.ones(1, np.float32)
        rows, columns = ((self._reads(axis, side) >= 0).mean(0) for axis, side in ((1, "h"), (2, "w")))
        return np.outer(rows, columns).ravel().astype(np.float32)

    def _reads(self, axis: int, side: str) -> np.ndarray:
        """Along one axis, the index that each output position reads at each tap; -1 where there is none."""
        options = self.op.options
        size, count, window = self.input.shape[axis], self.op.output.shape[axis], self.weights.shape[axis]
        stride, dilation = options[f"stride_{side}"], options.get(f"dilation_{side}_factor", 1)
        outputs, offsets = np.arange(count)[:, None], np.arange(window) * dilation
        if self.op.kind == "TRANSPOSE_CONV":
            padding = max((-(-count // stride) - 1) * stride + window - count, 0) * (options["padding"] == "SAME")
            reads, remainder = np.divmod(outputs + padding // 2 - offsets, stride)
            reads[remainder != 0] = -1
        else:
            reads = outputs * stride + offsets - max((count - 1) * stride + offsets[-1] + 1 - size, 0) // 2
        return np.where((reads >= 0) & (reads < size), reads, -1)


def layer_of(op: Operator) -> Layer | None:
    """The layer, if `op` applies constant weights to a computed input."""
    if op.kind not in WEIGHTED:
        return None
    layer = Layer(op)
    return layer if layer.weights.is_constant and layer.weights.is_float and not layer.input.is_constant else None


def moves_values(op: Operator) -> bool:
    """Whether `op` is a layer that takes each value from one input value, as a legalized pixel shuffle does."""
    if not ((layer := layer_of(op)) and op.activation == "NONE" and layer.only_copies):
        return False
    if op.kind != "TRANSPOSE_CONV":
        return bool(layer.matrix.sum(1).max() <= 1)
    taps_overlap = layer.weights.shape[1] > op.options["stride_h"] or layer.weights.shape[2] > op.options["stride_w"]
    return not taps_overlap and bool(layer.weights.values.sum(3).max() <= 1)


def layers_of(graph: Graph) -> list[Layer]:
    return [layer for op in graph.operators if (layer := layer_of(op))]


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
    """Weights that have qparams, even ones learned in training, must keep them."""
    return has_weights(op) and op.input(1).quantization is None


def groups(op: Operator) -> int:
    return op.input(0).shape[3] // op.input(1).shape[3] if op.kind == "CONV_2D" else 1


def with_values(op: Operator, weights: np.ndarray, bias: np.ndarray) -> Operator:
    """A float operator with other weights and another bias."""
    new_bias = Tensor.constant(f"{op.origin}/bias", bias.astype(np.float32))
    return op.with_input(1, holding(op.input(1), weights)).with_bias(new_bias)


def holding(weights: Tensor, values: np.ndarray) -> Tensor:
    """Other real values, in any shape, with the qparams of `weights`. Values taken from `weights` stay exact."""
    return weights.but(shape=values.shape, data=np.ascontiguousarray(weights.stored(values)))


def take(constant: Tensor, indices: Sequence[int] | np.ndarray, axis: int) -> Tensor:
    """Some of a constant's slices, each with its own scale if it has one."""
    assert constant.data is not None
    data, qparams = constant.data.take(indices, axis), constant.quantization
    if qparams and qparams.per_channel and (qparams.axis == axis or constant.rank == 1):
        scales, zero_points = (tuple(np.take(values, indices)) for values in (qparams.scales, qparams.zero_points))
        qparams = Quantization(scales, zero_points, qparams.axis)
    return constant.but(shape=data.shape, data=data, quantization=qparams)


def take_outputs(op: Operator, channels: Sequence[int] | np.ndarray) -> Operator:
    """The operator with the weights and the bias of some output channels only."""
    op = op.with_input(1, take(op.input(1), channels, op.channel_axis))
    return op.with_bias(take(bias, channels, 0)) if (bias := op.bias) else op


def rearranged(weights: Tensor, data: np.ndarray, channel_axis: int) -> Tensor:
    """The same stored weights in another arrangement, whose output channels are on `channel_axis`."""
    qparams = weights.quantization and replace(weights.quantization, axis=channel_axis)
    return weights.but(shape=data.shape, data=np.ascontiguousarray(data), quantization=qparams)


def settings(conv: Operator) -> dict[str, Any]:
    """A convolution's options, as `Builder.conv` takes them."""
    options = conv.options
    return {
        "stride": (options["stride_h"], options["stride_w"]),
        "dilation": (options["dilation_h_factor"], options["dilation_w_factor"]),
        "padding": options["padding"],
        "activation": conv.activation,
    }
