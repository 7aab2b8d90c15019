"""Graphs for the rewrites of layers, reductions and resizes."""

import numpy as np

from edgetpu_pipeline.graph import Tensor
from tests.rewrites.checks import FLOAT, SIGNED, case


@case("dense", types=FLOAT, absent=("FULLY_CONNECTED",))
def dense(net):
    x = net.input(1, net.between(2, 20))
    hidden = net.dense(x, net.normal(8, x.size), net.normal(8), activation="RELU")
    return net.dense(hidden, net.normal(4, 8))


@case("dense", absent=("FULLY_CONNECTED",))
def dense_that_keeps_its_rank(net):
    x = net.input(*net.choose((1, 5), (1, 3, 4), (3,)), 6)
    inputs = [x, net.constant(net.normal(7, 6)), net.choose(None, net.constant(net.normal(7)))]
    return net.emit("FULLY_CONNECTED", inputs, (*x.shape[:-1], 7), keep_num_dims=True)


@case("sequences", types=FLOAT)
def residual_dense_layers(net):
    x = net.input(1, net.between(2, 6), 4)
    y = net.emit("FULLY_CONNECTED", [x, net.constant(net.normal(4, 4)), None], x.shape, keep_num_dims=True)
    return net.binary("ADD", x, net.unary("TANH", y))


@case("wide-dense", types=FLOAT, examples=2, tolerance=1e-4)
def dense_on_a_large_map(net):
    x = net.input(1, net.between(40, 60), 56, 64)
    return net.dense(net.reshape(x, (1, x.size)), net.normal(6, x.size), net.normal(6), activation="RELU")


@case("matmul", types=SIGNED, absent=("BATCH_MATMUL",), examples=16)
def product_with_a_constant(net):
    adj_x, adj_y = net.choose(True, False), net.choose(True, False)
    left, right = (5, 3) if adj_x else (3, 5), (4, 5) if adj_y else (5, 4)
    if net.choose(True, False):
        operands = [net.input(1, 2, *left), net.constant(net.normal(*right))]
    else:
        operands = [net.constant(net.normal(1, *left)), net.input(1, 2, *right)]
    return net.emit("BATCH_MATMUL", operands, (1, 2, 3, 4), adj_x=adj_x, adj_y=adj_y)


@case("grouped-convolution", types=SIGNED, examples=12)
def grouped_convolution(net):
    count, depth, units = net.choose((2, 4, 4), (6, 1, 1), (4, 1, 2), (5, 24, 8), (2, 70, 3))
    x = net.image(count * depth)
    options = {"stride": (net.between(1, 2),) * 2, "activation": net.choose("NONE", "RELU")}
    return net.conv(x, net.normal(count * units, 3, 3, depth), net.normal(count * units), **options)


@case("unequal-dilation")
def unequal_dilations(net):
    return net.layer(net.input(1, 12, 12, 3), dilation=net.choose((1, 2), (4, 2), (2, 3)))


@case("fused-activations", examples=12)
def activation_that_may_not_be_fused(net):
    x = net.image()
    y = net.choose(
        lambda: net.transpose_conv(x, net.normal(3, 2, 2, x.shape[3]), net.normal(3)),
        lambda: net.pool(net.choose("MAX_POOL_2D", "AVERAGE_POOL_2D"), x, (2, 2), (1, 1)),
    )()
    net.operators[-1] = net.operators[-1].with_options(fused_activation_function=net.choose("RELU", "RELU6"))
    return y


@case("pixel-shuffle", absent=("DEPTH_TO_SPACE",), tolerance=0, decibels=40)
def depth_to_space(net):
    block, channels = net.between(2, 3), net.between(1, 3)
    x = net.image(channels * block**2)
    return net.emit("DEPTH_TO_SPACE", [x], (1, x.shape[1] * block, x.shape[2] * block, channels), block_size=block)


def _state(units):
    return Tensor("state", (1, units), is_variable=True)


@case("recurrent", types=FLOAT, absent=("UNIDIRECTIONAL_SEQUENCE_LSTM",), tolerance=1e-4)
def lstm(net):
    return _lstm(net, net.between(1, 6), net.choose(3, 100))


@case("wide-lstm", types=FLOAT, tolerance=1e-4, examples=3)
def long_and_wide_lstm(net):
    return _lstm(net, 130, 1001)


def _lstm(net, steps, features):
    time_major, units = net.choose(True, False), 4
    outer = (steps, 1) if time_major else (1, steps)
    shapes = [(units, features)] * 4 + [(units, units)] * 4 + [None] * 3 + [(units,)] * 4 + [None] * 2
    weights = [shape and net.constant(net.normal(*shape) / shape[-1] ** 0.5) for shape in shapes]
    inputs = [net.input(*outer, features), *weights, _state(units), _state(units), *[None] * 4]
    options = {"fused_activation_function": "TANH", "cell_clip": net.choose(0.0, 0.5, 10.0), "time_major": time_major}
    return net.emit("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, (*outer, units), **options)


@case("recurrent", types=FLOAT, absent=("UNIDIRECTIONAL_SEQUENCE_RNN",), tolerance=1e-4)
def plain_rnn(net):
    steps = net.between(1, 6)
    weights = [net.constant(net.normal(*shape) / 2) for shape in ((4, 3), (4, 4), (4,))]
    inputs = [net.input(1, steps, 3), *weights, _state(4)]
    activation = net.choose("TANH", "RELU")
    return net.emit("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, (1, steps, 4), fused_activation_function=activation)


@case("reductions", types=SIGNED, examples=20, decibels=18)
def reduction_over_awkward_axes(net):
    kind = net.choose("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
    shape, axes = net.choose(
        ((1, 4, 5, 2, 3), [1, 2, 4]), ((1, 4, 5, 2, 3), [3]), ((1, 3, 4, 5, 2), [1, 3]), ((1, 2, 3, 4, 7), [-1])
    )
    y = net.reduce(kind, net.reshape(net.input(1, np.prod(shape)), shape), axes, keep_dims=net.choose(True, False))
    return net.reshape(y, (1, y.size))


@case("large-average", examples=5)
def mean_of_a_large_map(net):
    x = net.binary("ADD", net.input(1, *net.choose((128, 128), (256, 128), (211, 199), (9, 2003)), 2), [2.0, -1.0])
    if net.choose(True, False):
        return net.reduce("MEAN", x, [1, 2], keep_dims=net.choose(True, False))
    return net.pool("AVERAGE_POOL_2D", x, x.shape[1:3], x.shape[1:3])


@case("nearest", examples=12, tolerance=0, decibels=40)
def nearest_by_whole_factors(net):
    size = net.choose((24, 48), (18, 36), (6, 24), (36, 72), (3, 4), (2, 6))
    x = net.input(1, 6, 12, net.choose(3, 70))
    return net.resize("RESIZE_NEAREST_NEIGHBOR", x, size, half_pixel_centers=net.choose(True, False))


@case("nearest", absent=("TRANSPOSE_CONV",), tolerance=0, decibels=40)
def nearest_to_an_odd_size(net):
    x = net.image()
    size = (2 * x.shape[1] - 1, 2 * x.shape[2] - net.between(0, 1))
    return net.resize("RESIZE_NEAREST_NEIGHBOR", x, size, align_corners=net.choose(True, False))


@case("nearest", examples=1, tolerance=0, decibels=40)
def large_nearest_doubling(net):
    return net.resize("RESIZE_NEAREST_NEIGHBOR", net.input(1, 212, 387, 4), (424, 774), half_pixel_centers=True)


@case("bilinear", examples=20, decibels=32)
def bilinear_by_whole_factors(net):
    x = net.input(1, 6, 12, 3)
    if net.choose(True, False, False):
        factor = net.choose(2, 3, 16)
        return net.resize("RESIZE_BILINEAR", x, (5 * factor + 1, 11 * factor + 1), align_corners=True)
    size = net.choose((24, 48), (18, 36), (6, 24), (48, 96), (3, 4), (2, 3))
    return net.resize("RESIZE_BILINEAR", x, size, half_pixel_centers=net.choose(True, False))


@case("bilinear", examples=1, decibels=32)
def large_bilinear_doubling(net):
    return net.resize("RESIZE_BILINEAR", net.input(1, 212, 387, 4), (424, 774), half_pixel_centers=True)


@case("pieces", examples=3, decibels=32)
def resize_of_many_channels(net):
    kind = net.choose("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
    return net.resize(kind, net.input(1, 48, 48, net.between(130, 160)), (96, 96), half_pixel_centers=True)
