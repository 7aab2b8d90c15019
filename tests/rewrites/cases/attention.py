"""Graphs for the rewrites that transformers and layers on a batch need."""

import numpy as np

from edgetpu_pipeline.graph import Tensor
from tests.rewrites.checks import FLOAT, SIGNED, case

LOWEST = np.finfo(np.float32).min


def guarded_attention(net, mask=None, by_nan=False):
    x = net.input(1, 2, 5, 4)
    scores = net.emit("BATCH_MATMUL", [x, x], (1, 2, 5, 5), adj_y=True)
    scores = scores if mask is None else net.binary("ADD", scores, mask)
    weights = net.unary("SOFTMAX", scores, beta=1.0)
    if by_nan:
        empty = net.binary("NOT_EQUAL", weights, weights, Tensor("is_nan", weights.shape, "bool"))
    else:
        masked = net.binary("LESS_EQUAL", scores, LOWEST, Tensor("masked", scores.shape, "bool"))
        empty = net.reduce("REDUCE_ALL", masked, [3])
    guarded = net.emit("SELECT_V2", [empty, net.constant(0.0), weights], weights.shape, Tensor("safe", weights.shape))
    return net.emit("BATCH_MATMUL", [guarded, x], x.shape)


@case("softmax-guard", types=FLOAT, absent=("SELECT_V2",))
def guarded_softmax(net):
    causal = np.triu(np.full((5, 5), LOWEST), 1)
    return guarded_attention(net, net.choose(None, causal), net.choose(False, True))


@case("stacked-vectors", types=SIGNED, examples=12)
def matrix_times_a_stack_of_vectors(net):
    is_left, adj_x, adj_y = (net.choose(False, True) for _ in range(3))
    swapping = {2: (2, 1, 0, 3), 3: (3, 1, 2, 0)}
    a, b = net.input(1, 2, *((4, 5) if adj_x else (5, 4))), net.input(1, 2, *((3, 4) if adj_y else (4, 3)))
    if is_left:
        a = net.transpose(a, swapping[3 if adj_x else 2])
    else:
        b = net.transpose(b, swapping[2 if adj_y else 3])
    product = net.emit("BATCH_MATMUL", [a, b], (5, 2, 1, 3) if is_left else (3, 2, 5, 1), adj_x=adj_x, adj_y=adj_y)
    return net.transpose(product, swapping[2 if is_left else 3])


def sequence_layer(net, x, units):
    weights = net.constant(net.normal(units, x.shape[2]) / x.shape[2] ** 0.5)
    inputs = [x, weights, net.constant(net.normal(units) / 4)]
    return net.emit("FULLY_CONNECTED", inputs, (*x.shape[:2], units), keep_num_dims=True)


@case("long-rows", types=SIGNED, examples=3)
def wide_feed_forward_block(net):
    x = net.input(1, net.choose(257, 260), 4)
    wide = sequence_layer(net, x, 800)
    return sequence_layer(net, net.binary("MUL", wide, net.unary("LOGISTIC", wide)), 4)


@case("batches", examples=6)
def layers_on_windows_of_a_signal(net):
    x = net.reshape(net.input(1, 3, 12, 2), (3, 1, 12, 2))
    x = net.conv(x, net.normal(4, 1, 3, 2) / 2, net.normal(4), stride=net.choose((1, 1), (2, 2)))
    x = net.reshape(x, (3, x.shape[2], 1, 4))
    x = net.conv(x, net.normal(4, 3, 1, 4) / 3, dilation=net.choose((1, 1), (2, 1)))
    x = net.pool("MAX_POOL_2D", x, (2, 1), (2, 1))
    return net.reshape(x, (1, 3, x.shape[1], 4))


@case("batches", types=SIGNED, examples=4, decibels=20)
def layers_on_frames(net):
    x = net.layer(net.reshape(net.input(1, 18, 6, 2), (3, 6, 6, 2)), channels=4, padding=net.choose("SAME", "VALID"))
    x = net.layer(net.pool("AVERAGE_POOL_2D", x, (2, 2), (2, 2)), channels=4, kernel=net.choose(1, 3))
    x = net.transpose_conv(x, net.normal(2, 2, 2, 4) / 2)
    return net.reshape(x, (1, 3 * x.shape[1], *x.shape[2:]))


@case("feature-maps", types=SIGNED, examples=3)
def long_sequence_times_one_factor_for_each_position(net):
    x = net.input(1, 42, 50, 100)
    factors = net.reshape(net.input(1, 42, 50, 1), (1, 2100, 1))
    return net.reshape(net.binary("MUL", net.reshape(x, (1, 2100, 100)), factors), x.shape)
