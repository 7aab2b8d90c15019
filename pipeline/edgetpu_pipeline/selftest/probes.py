"""The probes: a model of one operator for each form that a build can write, and for the sizes around each limit.

tests/selftest/test_probes.py fails if a rewrite writes a form, or a rule has a limit, that has no probe here.
"""

import math
from collections.abc import Iterator
from functools import cache

from edgetpu_pipeline.edgetpu.target import limits
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.graph.kinds import CLAMPS
from edgetpu_pipeline.selftest.models import MAP, ProbeBuilder

_NEAREST, _BILINEAR = "RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR"
_PIXEL = (1, 1, 1, MAP[3])


@cache
def probes() -> tuple[Graph, ...]:
    """A source that was quantized to uint8 stays so, and is rewritten in that type."""
    signed, unsigned = ProbeBuilder("int8"), ProbeBuilder("uint8")
    for new in (signed, unsigned):
        for add_probes in (_layers, _arithmetic, _functions, _movements):
            add_probes(new)
    _signed_only(signed)
    unsigned.emit("TILE", [unsigned.input(_PIXEL), unsigned.constant((*MAP[:3], 1), "int32")], MAP)
    _layout_limits(signed)
    _resize_limits(signed)
    _arithmetic_limits(signed)
    return (*signed.each_alone(), *unsigned.each_alone())


def _layers(new: ProbeBuilder) -> None:
    for depthwise in (False, True):
        for activation in ("NONE", *CLAMPS):
            new.layer(new.input(), depthwise=depthwise, activation=activation)
        new.layer(new.input(_PIXEL), kernel=1, depthwise=depthwise)
        new.layer(new.input(), depthwise=depthwise, stride=(2, 2))
        new.layer(new.input(), depthwise=depthwise, dilation=(2, 2))
        new.layer(new.input((1, 16, 16, 8)), kernel=9, depthwise=depthwise)
    new.layer(new.input(), channels=2 * MAP[3], depthwise=True)
    for activation in ("NONE", "RELU", "RELU6"):
        new.dense_layer((1, 64), activation)
    new.dense_layer((8, 64))
    new.upsampling_layer()
    new.upsampling_layer(bias=True)
    new.upsampling_layer(one_hot=True)


def _arithmetic(new: ProbeBuilder) -> None:
    for kind in ("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM"):
        for activation in ("NONE",) if kind in ("MAXIMUM", "MINIMUM") else ("NONE", *CLAMPS):
            new.arithmetic(kind, new.input(), activation)
            new.arithmetic(kind, new.fixed(MAP[3:]), activation)
        for other in (new.fixed(MAP), new.input(_PIXEL), new.input((*MAP[:3], 1))):
            new.arithmetic(kind, other)
    for kind in ("ADD", "MUL"):
        new.arithmetic(kind, None)


def _functions(new: ProbeBuilder) -> None:
    for kind in (*CLAMPS, "LOGISTIC", "TANH", "L2_NORMALIZATION"):
        x = new.input()
        new.unary(kind, x, new.like(x) if kind in CLAMPS else None)
    new.arithmetic("PRELU", new.fixed((1, 1, MAP[3])))
    for shape in ((1, 16), MAP):
        new.softmax(shape)
    for dtype in ("int8", "uint8"):
        new.requantize(MAP, dtype)
    for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
        for window in (2, 1):
            new.pool(kind, new.input(), (window, window), (2, 2))
    for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"):
        for axes in ((1, 2), (2,), (3,)):
            new.reduction(kind, MAP, axes)


def _movements(new: ProbeBuilder) -> None:
    _, height, width, channels = MAP
    for axis in (3, 2):
        x = new.input()
        new.concat([x, new.input()], axis)
        new.concat([x, x], axis)
    new.concat([new.input(), new.fixed(MAP, spread=0)], 3)
    for widths in ([(0, 0), (1, 1), (1, 1), (0, 0)], [(0, 0), (0, 0), (0, 0), (0, 8)]):
        new.pad(new.input(), widths)
    for step in (1, 2):
        new.sliced(new.input(), [range(1), range(1, height, step), range(0, width, step), range(channels)])
    part = (1, height - 1, width, channels)
    new.emit("SLICE", [new.input(), new.constant((0, 1, 0, 0), "int32"), new.constant(part, "int32")], part)
    x = new.input()
    halves = [new.like(x, (*MAP[:3], channels // 2)) for _ in range(2)]
    new.append("SPLIT", [new.constant(3, "int32"), x], halves, num_splits=2)
    new.emit("PACK", [new.input(MAP[:3]), new.input(MAP[:3])], (1, 2, height, width), values_count=2, axis=1)
    new.emit("SPACE_TO_DEPTH", [new.input()], (1, height // 2, width // 2, 4 * channels), block_size=2)
    new.emit("SQUEEZE", [new.input(_PIXEL)], (1, channels), squeeze_dims=(1, 2))
    new.emit("EXPAND_DIMS", [new.input(MAP[:3]), new.constant(1, "int32")], (1, *MAP[:3]))
    new.reshape(new.input(), (1, height * width, channels))
    new.transpose(new.input(), (0, 3, 1, 2))
    for kind in (_NEAREST, _BILINEAR):
        for centres in (False, True):
            new.resize(kind, new.input(), (2 * height, 2 * width), half_pixel_centers=centres)


def _signed_only(new: ProbeBuilder) -> None:
    """TFLite has no uint8 kernel for these, or the trait is one of int8."""
    new.reciprocal_root()
    new.arithmetic("SQUARED_DIFFERENCE", new.input())
    new.product(transposed=False)
    new.product(transposed=True)
    new.lstm(16)
    for depthwise in (False, True):
        new.layer(new.input(), depthwise=depthwise)
        new.lower_a_weight()
    new.dense_layer((1, 64))
    new.lower_a_weight()


def _around(limit: int, step: int) -> tuple[int, int]:
    """The most rows of `step` elements that stay within a limit, and one more."""
    return limit // step, limit // step + 1


def _layout_limits(new: ProbeBuilder) -> None:
    for shape in _transposed_shapes():
        new.transpose(new.input(shape), (0, 3, 1, 2))
    for rows in _around(limits.MAX_FLAT_ELEMENTS, 64):
        new.unary("LOGISTIC", new.input((1, rows, 64)))
        new.requantize((1, rows, 64), "uint8")
    for rows in _around(limits.PROVEN_ROW_JOINING_ELEMENTS, 48 * 85):
        new.reshape(new.input((1, rows, 48, 85)), (1, rows * 48, 85))
    for rows in _around(limits.PROVEN_RESHAPE_ELEMENTS, 28 * 255):
        new.reshape(new.input((1, rows, 28, 255)), (1, rows * 28, 3, 85))


def _resize_limits(new: ProbeBuilder) -> None:
    for rows in _around(limits.PROVEN_NEAREST_ELEMENTS, 2 * 160 * 64):
        new.resize(_NEAREST, new.input((1, rows, 80, 64)), (2 * rows, 160))
    side = limits.PROVEN_NEAREST_SIDE
    for rows in _around(side, 2):
        new.resize(_NEAREST, new.input((1, rows, side // 2, side)), (2 * rows, side))
    rows = limits.REFUSED_NEAREST_ELEMENTS // (2 * 256 * 64)
    new.resize(_NEAREST, new.input((1, rows, 128, 64)), (2 * rows, 256))
    for rows in _around(limits.PROVEN_BILINEAR_ELEMENTS, 2 * 128 * 32):
        new.resize(_BILINEAR, new.input((1, rows, 64, 32)), (2 * rows, 128))
    rows = limits.REFUSED_BILINEAR_ELEMENTS // (2 * 512 * 32)
    new.resize(_BILINEAR, new.input((1, rows, 256, 32)), (2 * rows, 512))
    for factor in (3, limits.REFUSED_BILINEAR_FACTOR - 1, limits.REFUSED_BILINEAR_FACTOR):
        new.resize(_BILINEAR, new.input((1, 4, 4, 8)), (4 * factor, 4 * factor))
    new.resize(_NEAREST, new.input((1, 4, 4, 8)), (12, 12))


def _transposed_shapes() -> Iterator[tuple[int, ...]]:
    shallow = limits.SHALLOW_TRANSPOSE_CHANNELS
    yield from ((1, rows, 16, 256) for rows in _around(limits.PROVEN_TRANSPOSE_ELEMENTS, 16 * 256))
    yield from ((1, rows, 24, shallow) for rows in _around(limits.PROVEN_SHALLOW_TRANSPOSE_ELEMENTS, 24 * shallow))
    yield from ((1, rows, 40, 64) for rows in _around(limits.REFUSED_TRANSPOSE_ELEMENTS, 40 * 64))


def _arithmetic_limits(new: ProbeBuilder) -> None:
    for rows in _around(limits.PROVEN_DENSE_INPUTS, 16):
        new.dense_layer((1, 16 * rows))
    for rows in _around(limits.REFUSED_DENSE_INPUTS - 1, 16):
        new.dense_layer((rows, 16))
    for features in _around(limits.PROVEN_LSTM_FEATURES, 1):
        new.lstm(features)
    for classes in _around(limits.PROVEN_SOFTMAX_CLASSES, 1):
        new.softmax((1, classes))
    for kernel in _around(math.isqrt(limits.PROVEN_KERNEL_POSITIONS), 1):
        new.layer(new.input((1, kernel + 7, kernel + 7, 4)), kernel=kernel, padding="VALID")
    for limit in (limits.PROVEN_AVERAGED_POSITIONS, limits.REFUSED_AVERAGED_POSITIONS - 1):
        for rows in _around(limit, 128):
            new.reduction("MEAN", (1, rows, 128, 8), (1, 2))
    for rows in _around(limits.PROVEN_AVERAGED_POSITIONS, 128):
        new.pool("AVERAGE_POOL_2D", new.input((1, rows, 128, 8)), (rows, 128), (rows, 128))
