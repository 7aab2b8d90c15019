"""Graphs for the rewrites of operators that only move values."""

from functools import partial

import numpy as np

from edgetpu_pipeline.rewrites.axes import TO_NCHW, resized
from tests.rewrites.checks import case

moving = partial(case, tolerance=0, decibels=38)


@moving("pieces", examples=3)
def large_transpose(net):
    return net.transpose(net.input(1, 40, net.between(30, 50), 85), net.choose(TO_NCHW, (0, 2, 1, 3)))


@moving("copies", absent=("TILE", "RESIZE_BILINEAR"), tolerance=1e-6)
def copies(net):
    if net.choose(True, False):
        return net.tile(net.image(), (1, net.between(1, 3), 2, net.between(1, 2)))
    return net.resize("RESIZE_BILINEAR", net.input(1, 1, 1, 5), net.choose((33, 33), (3, 131)), align_corners=True)


@moving("padding", absent=("MIRROR_PAD",))
def mirrored_border(net):
    x, widths = net.image(), [[0, 0], [net.between(0, 3), 1], [2, net.between(0, 3)], [0, 0]]
    shape = np.add(x.shape, np.sum(widths, axis=1))
    return net.emit("MIRROR_PAD", [x, net.ints(widths)], shape, mode=net.choose("REFLECT", "SYMMETRIC"))


def _bordered(net, x, value):
    widths = [[0, 0], [1, 1], [1, 1], [0, 0]]
    return net.emit("PADV2", [x, net.ints(widths), net.constant(value)], np.add(x.shape, (0, 2, 2, 0)))


@case("padding", absent=("PADV2",), decibels=32)
def border_of_a_constant(net):
    return _bordered(net, net.image(), net.choose(0.0, 0.5, -2.0))


@moving("padding", absent=("PADV2", "SUB"), examples=16, decibels=35)
def max_pool_with_a_border_of_minus_infinity(net):
    x = net.choose(net.image, lambda: net.unary("RELU6", net.image()))()
    return net.pool("MAX_POOL_2D", _bordered(net, x, np.finfo(np.float32).min), (3, 3), (net.between(1, 2),) * 2)


@moving("gather", absent=("GATHER",), examples=16, decibels=30)
def gather_at_constant_indices(net):
    x = net.input(*net.choose((1, 6, 7, 12), (9, 12), (1, 12, 8), (6, 7, 8)))
    axis = net.choose(*(axis for axis, size in enumerate(x.shape) if size > 1))
    return net.gather(x, net.rng.integers(0, x.shape[axis], net.choose((), (3,), (9,))), axis)


@moving("gather", absent=("REVERSE_V2",))
def reversal(net):
    x = net.input(1, 6, 7)
    return net.emit("REVERSE_V2", [x, net.ints([net.choose(1, 2, -1)])], x.shape)


@moving("splits", absent=("SPLIT", "SPLIT_V", "UNPACK"), examples=12, decibels=30)
def splits(net):
    x, axis = net.input(4, 4, 4), net.between(0, 2)
    return net.choose(
        lambda: net.split(x, 0, 2),
        lambda: net.parts("UNPACK", [x], [(4, 4)] * 4, num=4, axis=axis),
        lambda: net.parts(
            "SPLIT_V", [x, net.ints([1, -1]), net.ints(axis)], [resized(x.shape, axis, n) for n in (1, 3)], num_splits=2
        ),
    )()


@moving("slices", examples=16, decibels=30)
def slices(net):
    x, (cut, begin, end, strides, masks) = net.input(1, 9, 8, 12), net.choose(*_SLICES)
    bounds = [net.ints(values) for values in (begin, end, strides)]
    return net.emit("STRIDED_SLICE", [x, *bounds], np.empty(x.shape)[cut].shape, **masks)


_SLICES = (
    (np.s_[..., 2:5], [0, 2], [0, 5], [1, 1], {"ellipsis_mask": 1}),
    (np.s_[0, None, 1:-1], [0, 0, 1], [1, 0, -1], [1, 1, 1], {"new_axis_mask": 2, "shrink_axis_mask": 1}),
    (np.s_[:, 1::3, ::4], [0, 1, 0, 0], [0] * 4, [1, 3, 4, 1], {"begin_mask": 13, "end_mask": 15}),
    (np.s_[..., ::-1], [0] * 4, [0] * 4, [1, 1, 1, -1], {"begin_mask": 15, "end_mask": 15}),
    (np.s_[:, 6:2:-1, :, 1::3], [0, 6, 0, 1], [1, 2, 8, 12], [1, -1, 1, 3], {}),
)


def _flat(net, x):
    return net.reshape(x, (1, x.size))


@moving("joins", absent=("PACK",))
def stack_of_feature_maps(net):
    x = net.image()
    return _flat(net, net.pack([x, net.input(*x.shape)], net.between(0, 4)))


@case("constant-parts", decibels=30)
def concatenation_with_constants(net):
    x, axis = net.image(), net.between(1, 3)
    first, second = (net.constant(net.normal(*resized(x.shape, axis, size))) for size in (1, 2))
    return net.concat(net.choose([first, x], [x, first, second], [x, first, net.input(*x.shape), second]), axis)


@moving("deep-transposes", examples=20)
def transpose_of_five_or_six_axes(net):
    shape = net.choose((1, 2, 3, 4, 5), (2, 3, 2, 4, 3), (1, 2, 3, 2, 4, 3))
    x = net.reshape(net.input(1, np.prod(shape)), shape)
    order = [axis for axis in net.rng.permutation(len(shape)) if axis != 1] + [1]
    return _flat(net, net.transpose(x, order))


@case("feature-maps", examples=20)
def arithmetic_at_rank_5(net):
    x = net.reshape(net.input(1, 120), (1, 2, 3, 4, 5))
    y = net.choose(
        lambda: net.unary("LOGISTIC", x),
        lambda: net.unary("SOFTMAX", x, beta=1.0),
        lambda: net.binary("MUL", x, net.normal(*net.choose((5,), (4, 1), (2, 3, 1, 1), (3, 4, 5)))),
        lambda: net.pad(x, [(0, 0), (1, 0), (0, 0), (0, 2), (1, 1)]),
    )()
    return net.binary("MUL", _flat(net, y), 2.0)


@case("feature-maps", examples=1)
def activation_on_one_long_row(net):
    x = net.input(1, 64, 64, 64)
    return net.reshape(net.unary("LOGISTIC", net.reshape(x, (1, 4096, 64))), x.shape)
