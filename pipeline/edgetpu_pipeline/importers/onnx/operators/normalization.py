"""Normalizations. Batch norm is a constant scale and shift, and the others are spelled out."""

from collections.abc import Sequence

import numpy as np

from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.importers.onnx.emitter import Emitter
from edgetpu_pipeline.importers.onnx.handlers import handles
from edgetpu_pipeline.importers.onnx.node import Node, UnsupportedError
from edgetpu_pipeline.importers.onnx.operators.windows import from_nhwc, to_nhwc

_EPSILON = 1e-5
_SMALLEST_NORM = 1e-24


@handles("BatchNormalization")
def batch_norm(node: Node, new: Emitter) -> Tensor:
    if node.get("training_mode") or (node.opset < 14 and node.output_count > 1 and not node.get("is_test")):
        raise UnsupportedError("is in training mode: call model.eval() before the export")
    x = node.input(0)
    gamma, beta, mean, variance = (node.constant(position, "statistics").astype(float) for position in range(1, 5))
    scale = gamma / np.sqrt(variance + node.get("epsilon", _EPSILON))
    return new.affine(x, *(_per_channel(new.constant(values), x, new) for values in (scale, beta - mean * scale)))


@handles("InstanceNormalization")
def instance_norm(node: Node, new: Emitter) -> Tensor:
    x = node.input(0)
    whole = new.notes.reshaped.get(x, x)
    # PyTorch writes a group norm so. As one, it keeps its channels apart, and can be turned to NHWC.
    if (
        x.rank == 3 <= whole.rank
        and whole is not x
        and whole.shape[0] == x.shape[0]
        and not whole.shape[1] % x.shape[1]
    ):
        settings = {**node.attributes, "num_groups": x.shape[1]}
        return new.shaped(group_norm(node.but(inputs=(whole, *node.inputs[1:]), attributes=settings), new), x.shape)
    y = _standardized(x, range(2, x.rank), node.get("epsilon", _EPSILON), new)
    return new.affine(y, _per_channel(node.input(1), x, new), _per_channel(node.input(2), x, new))


@handles("GroupNormalization")
def group_norm(node: Node, new: Emitter) -> Tensor:
    x, groups = node.input(0), node.required("num_groups")
    channels = x.shape[1]
    # Before opset 21, there is one scale and one shift for each group.
    scale, shift = (new.picked(each, 0, np.arange(channels) * each.size // channels) for each in node.operands[1:])
    y = _standardized_in_groups(x, groups, node.get("epsilon", _EPSILON), new)
    return new.affine(y, _per_channel(scale, x, new), _per_channel(shift, x, new))


def _standardized_in_groups(x: Tensor, groups: int, epsilon: float, new: Emitter) -> Tensor:
    """Each channel is averaged by itself, and then with those of its group, so that the map keeps its shape."""
    if x.shape[1] % groups:
        raise ValueError(f"its channels do not make {groups} groups")

    def mean(values: Tensor) -> Tensor:
        by_channel = new.reduce("MEAN", values, range(2, x.rank)) if x.rank > 2 else values
        owners = np.arange(x.shape[1]) * groups // x.shape[1]
        mixing = (owners[:, None] == owners) * groups / x.shape[1]
        return new.shaped(new.dense(new.shaped(by_channel, x.shape[:2]), mixing), by_channel.shape)

    centred = new.binary("SUB", x, mean(x))
    return _divided_by_root(centred, mean(new.binary("MUL", centred, centred)), epsilon, new)


@handles("LayerNormalization")
def layer_norm(node: Node, new: Emitter) -> Tensor:
    x = node.input(0)
    y = _standardized(x, range(node.axis(-1), x.rank), node.get("epsilon", _EPSILON), new)
    return new.affine(y, node.input(1), node.optional(2))


@handles("RMSNormalization")
def root_mean_square_norm(node: Node, new: Emitter) -> Tensor:
    x = node.input(0)
    power = new.reduce("MEAN", new.binary("MUL", x, x), range(node.axis(-1), x.rank))
    return new.affine(_divided_by_root(x, power, node.get("epsilon", _EPSILON), new), node.input(1))


@handles("MeanVarianceNormalization")
def mean_variance_norm(node: Node, new: Emitter) -> Tensor:
    x = node.input(0)
    axes = node.get("axes", (0, 2, 3)) or range(x.rank)
    centred = new.binary("SUB", x, new.reduce("MEAN", x, axes))
    deviation = new.unary("SQRT", new.reduce("MEAN", new.binary("MUL", centred, centred), axes))
    return new.binary("DIV", centred, new.affine(deviation, None, node.get("epsilon", 1e-9)))


@handles("LpNormalization")
def unit_norm(node: Node, new: Emitter) -> Tensor:
    x, axis = node.input(0), node.axis(-1)
    if node.get("p", 2) == 2:
        return new.with_axis_moved(new.unary("L2_NORMALIZATION", new.with_axis_moved(x, axis, -1)), -1, axis)
    total = new.reduce("SUM", new.unary("ABS", x), [axis])
    return new.binary("DIV", x, new.binary("MAXIMUM", total, _SMALLEST_NORM))


@handles("LRN")
def local_response_norm(node: Node, new: Emitter) -> Tensor:
    x, size = node.input(0), node.required("size")
    if size % 2 == 0 or x.rank not in (3, 4):
        raise UnsupportedError("has an even size, or no feature map")
    options = {"bias": node.get("bias", 1.0), "alpha": node.get("alpha", 1e-4) / size, "beta": node.get("beta", 0.75)}
    y = new.unary("LOCAL_RESPONSE_NORMALIZATION", to_nhwc(x, new), None, radius=size // 2, **options)
    return from_nhwc(y, x.rank, new)


def _per_channel(values: Tensor, x: Tensor, new: Emitter) -> Tensor:
    return new.shaped(values, values.shape + (1,) * (x.rank - 1 - values.rank))


def _standardized(x: Tensor, axes: Sequence[int], epsilon: float, new: Emitter) -> Tensor:
    centred = new.binary("SUB", x, new.reduce("MEAN", x, axes))
    return _divided_by_root(centred, new.reduce("MEAN", new.binary("MUL", centred, centred), axes), epsilon, new)


def _divided_by_root(x: Tensor, square: Tensor, epsilon: float, new: Emitter) -> Tensor:
    return new.binary("MUL", x, new.unary("RSQRT", new.affine(square, None, epsilon)))
