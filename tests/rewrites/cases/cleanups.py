"""Graphs for the rewrites that `simplify` applies."""

import struct

import numpy as np

from edgetpu_pipeline.graph import Quantization, Sparsity, Tensor
from edgetpu_pipeline.rewrites.axes import TO_NCHW, TO_NHWC, resized, same_padding
from tests.rewrites.checks import FLOAT, SIGNED, case


@case("packed-weights", types=FLOAT, reference_form=lambda net: _dynamic_range(net, stored=False))
def dynamic_range_weights(net):
    return _dynamic_range(net, stored=True)


def _dynamic_range(net, stored):
    x = net.image()
    qparams = Quantization(tuple(net.rng.uniform(0.001, 0.01, 4)), (0,) * 4)
    weights = net.constant(net.rng.integers(-127, 128, (4, 3, 3, x.shape[3])), "int8", qparams)
    return net.conv(x, weights if stored else weights.values, net.normal(4))


@case("packed-weights", types=FLOAT, absent=("DENSIFY",), reference_form=lambda net: _sparse(net, stored=False))
def sparse_weights(net):
    return _sparse(net, stored=True)


def _sparse(net, stored):
    dense = net.normal(6, 8) * (net.normal(6, 8) > 0)
    rows, columns = np.nonzero(dense)
    layout = Sparsity((0, 1), (), (6, (np.searchsorted(rows, range(7)), columns)))
    weights = Tensor("weights", dense.shape, data=dense[rows, columns], sparsity=layout)
    return net.dense(net.input(1, 8), weights if stored else dense)


@case("constants", types=FLOAT, absent=("DEQUANTIZE",))
def float16_weights(net):
    x = net.image()
    half = net.constant(net.normal(3, 1, 1, x.shape[3]), "float16")
    return net.conv(x, net.unary("DEQUANTIZE", half, Tensor("weights", half.shape)))


@case("constants", absent=("SHAPE", "PACK", "STRIDED_SLICE"))
def shape_arithmetic(net):
    x = net.layer(net.image())
    shape = net.emit("SHAPE", [x], [4], Tensor("shape", (4,), "int32"), out_type="int32")
    batch = net.emit("STRIDED_SLICE", [shape, *map(net.ints, ([0], [1], [1]))], [], shrink_axis_mask=1)
    return net.emit("RESHAPE", [x, net.pack([batch, net.ints(-1)], 0)], (1, x.size))


def _builtin_transposed(net):
    x, stride, padding = net.image(), (net.between(1, 2), 2), net.choose("SAME", "VALID")
    return net.transpose_conv(x, net.normal(2, 3, 3, x.shape[3]), net.normal(2), stride=stride, padding=padding)


@case("mediapipe-transposed-convolution", types=FLOAT, absent=("CUSTOM",), reference_form=_builtin_transposed)
def mediapipe(net):
    y = _builtin_transposed(net)
    op = net.operators.pop()
    (_, weights, x, bias), options = op.inputs, op.options
    packed = struct.pack("<3i", 1 + (options["padding"] == "VALID"), options["stride_w"], options["stride_h"])
    custom = {"custom_code": "Convolution2DTransposeBias", "custom_options": packed}
    net.operators.append(op.but(kind="CUSTOM", inputs=(x, weights, bias), options={}, **custom))
    return y


@case("reshapes", absent=("SQUEEZE", "EXPAND_DIMS", "TRANSPOSE"), tolerance=0)
def run_of_reshapes(net):
    count = net.between(2, 9)
    x = net.transpose(net.input(1, 1, 1, count), TO_NCHW)
    x = net.emit("SQUEEZE", [x], (1, count), squeeze_dims=(2, 3))
    return net.emit("EXPAND_DIMS", [x, net.ints(1)], (1, 1, count))


@case("transposes", tolerance=0)
def run_of_transposes(net):
    x = net.image()
    for _ in range(net.between(2, 4)):
        x = net.transpose(x, net.choose((0, 3, 1, 2), (0, 2, 3, 1), (0, 2, 1, 3)))
    return x


@case("identities", absent=("PAD", "RESIZE_BILINEAR", "STRIDED_SLICE"))
def operators_that_do_nothing(net):
    x = net.pad(net.layer(net.image()), [[0, 0]] * 4)
    return net.slice(net.resize("RESIZE_BILINEAR", x, x.shape[1:3]), 1, 0, x.shape[1])


@case("duplicates")
def same_pad_twice(net):
    x, widths = net.image(), [[0, 0], [net.between(1, 2), 0], [0, 1], [0, 0]]
    return [net.layer(net.pad(x, widths)), net.layer(net.pad(x, widths))]


@case("broadcast", absent=("TILE", "BROADCAST_TO", "CONCATENATION"))
def explicit_broadcast(net):
    x = net.image()
    gate = net.input(*net.choose((1, 1, 1, x.shape[3]), (*x.shape[:3], 1)))
    if net.choose(True, False):
        spread = net.tile(gate, np.floor_divide(x.shape, gate.shape))
    else:
        spread = net.emit("BROADCAST_TO", [gate, net.ints(x.shape)], x.shape)
        net.operators[-1] = net.operators[-1].but(version=2)  # Its first.
    return net.binary(net.choose("ADD", "SUB", "MUL"), *net.choose((x, spread), (spread, x)))


@case("centred-mean", types=FLOAT, tolerance=1e-4)
def keras_3_normalization(net):
    """Layer norm, instance norm or group norm."""
    x = net.image(8)
    shape, axes = net.choose((x.shape, [3]), ((*x.shape, 1), [1, 2, 4]), ((*x.shape[:3], 2, 4), [1, 2, 4]))
    grouped = net.reshape(x, shape)
    centred = net.binary("SUB", grouped, net.reduce("MEAN", grouped, axes))
    square, zero = net.reduce("MEAN", net.unary("SQUARE", centred), axes), net.reduce("MEAN", centred, axes)
    variance = net.binary("SUB", square, net.unary("SQUARE", zero), activation="RELU")
    return net.reshape(net.binary("MUL", centred, net.unary("RSQRT", net.binary("ADD", variance, 1e-3))), x.shape)


def _spread(net, x, rates, extents):
    """SPACE_TO_BATCH_ND as for SAME padding, and the function that undoes it."""
    sizes = x.shape[1:-1]
    extra = [-size % rate for size, rate in zip(sizes, rates, strict=True)]
    paddings = [[r * (e // 2), r * (e // 2) + more] for r, e, more in zip(rates, extents, extra, strict=True)]
    small = [(size + sum(pair)) // rate for size, pair, rate in zip(sizes, paddings, rates, strict=True)]
    spread = net.emit(
        "SPACE_TO_BATCH_ND", [x, net.ints(rates), net.ints(paddings)], (np.prod(rates), *small, x.shape[-1])
    )
    parameters = [net.ints(rates), net.ints([[0, more] for more in extra])]
    return spread, lambda y: net.emit("BATCH_TO_SPACE_ND", [y, *parameters], (1, *sizes, y.shape[-1]))


@case("dilation", absent=("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"))
def space_to_batch(net):
    kernel = net.choose(3, 5)
    spread, gather = _spread(net, net.image(), [net.between(2, 3)] * 2, [kernel] * 2)
    return net.unary("RELU", gather(net.layer(spread, kernel=kernel, padding="VALID")))


@case("dilation", absent=("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"))
def space_to_batch_of_a_sequence(net):
    spread, gather = _spread(net, net.input(1, net.between(8, 20), 3), [net.between(2, 4)], [3])
    y = net.conv(net.reshape(spread, (spread.shape[0], 1, *spread.shape[1:])), net.normal(4, 1, 3, 3), padding="VALID")
    return gather(net.reshape(y, (y.shape[0], *y.shape[2:])))


@case("depthwise", absent=("SPLIT", "CONV_2D"))
def one_convolution_for_each_channel(net):
    x, stride = net.image(), (net.between(1, 2),) * 2
    return net.concat([net.layer(part, 1, stride=stride) for part in net.split(x, 3, x.shape[3])], 3)


@case("attention", types=SIGNED, absent=("SPLIT", "FULLY_CONNECTED", "PACK"))
def unrolled_matrix_products(net):
    heads, rows, depth, columns = (net.between(2, 5) for _ in range(4))
    turned = net.choose(True, False)
    shape = (depth, columns) if turned else (columns, depth)
    products = []
    for a, b in zip(*(net.split(net.input(heads, *s), 0, heads) for s in ((rows, depth), shape)), strict=True):
        b = net.transpose(net.reshape(b, shape), (1, 0)) if turned else net.reshape(b, shape)
        products.append(net.emit("FULLY_CONNECTED", [net.reshape(a, (rows, depth)), b, None], (rows, columns)))
    return net.pack(products, 0)


def _shuffled(net, x, count):
    grouped = net.reshape(x, (*x.shape[:3], count, x.shape[3] // count))
    return net.reshape(net.transpose(grouped, (0, 1, 2, 4, 3)), x.shape)


@case("channel-shuffle", absent=("TRANSPOSE", "RESHAPE", "GATHER"))
def shuffle_next_to_a_layer(net):
    x = net.image(12)
    if net.choose(True, False):
        return _shuffled(net, net.layer(x, 12), net.choose(2, 3))
    x = _shuffled(net, x, net.choose(2, 3))
    return net.layer(net.conv(x, net.normal(1, 3, 3, 12), net.normal(12), depthwise=True))


@case("rearrangements", absent=("TRANSPOSE", "RESHAPE", "GATHER"))
def shufflenet_block_channels_first(net):
    x = net.transpose(net.image(12), TO_NCHW)
    grouped = net.transpose(net.reshape(x, (1, 2, 6, *x.shape[2:])), (0, 2, 1, 3, 4))
    kept, changed = net.split(net.reshape(grouped, x.shape), 1, 2)
    return net.transpose(net.concat([kept, net.nchw_layer(changed)], 1), TO_NHWC)


@case("rearrangements", absent=("TRANSPOSE", "RESHAPE"))
def shuffle_into_halves_through_rank_3(net):
    x = net.transpose(net.image(8), TO_NCHW)
    pairs = net.transpose(net.reshape(x, (4, 2, x.size // 8)), (1, 0, 2))
    halves = net.reshape(pairs, (2, 1, 4, *x.shape[2:]))
    return [net.layer(net.transpose(net.gather(halves, half, 0), TO_NHWC)) for half in (0, 1)]


@case("upsampling", absent=("TRANSPOSE_CONV",), tolerance=0)
def rows_and_then_columns(net):
    x = net.image()
    tall = net.resize("RESIZE_NEAREST_NEIGHBOR", x, (2 * x.shape[1], x.shape[2]), align_corners=net.choose(True, False))
    return net.resize("RESIZE_NEAREST_NEIGHBOR", tall, (2 * x.shape[1], 2 * x.shape[2]))


@case("upsampling", absent=("TRANSPOSE", "GATHER", "TILE", "TRANSPOSE_CONV"), tolerance=0)
def upsampling_channels_first(net):
    x = net.transpose(net.image(), TO_NCHW)
    _, channels, height, width = x.shape
    x = net.reshape(
        net.tile(net.reshape(x, (1, channels, height, 1, width)), (1, 1, 1, 2, 1)), (1, channels, 2 * height, width)
    )
    return net.transpose(net.gather(x, np.repeat(range(width), 2), 3), TO_NHWC)


@case("rearrangements", absent=("TILE", "PACK", "RESHAPE", "TRANSPOSE_CONV"), tolerance=0)
def upsampling_by_tile_or_pack(net):
    x = net.image()
    for axis in (1, 2):
        if net.choose(True, False):
            copies = net.pack([x, x], axis + 1)
        else:
            copies = net.reshape(x, (*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]))
            copies = net.tile(copies, resized([1] * 5, axis + 1, 2))
        x = net.reshape(copies, resized(x.shape, axis, 2 * x.shape[axis]))
    return x


@case("rearrangements", absent=("TRANSPOSE", "RESHAPE"))
def pixel_shuffle_channels_first(net):
    block, channels = net.between(2, 3), net.between(1, 3)
    x = net.nchw_layer(net.transpose(net.image(), TO_NCHW), channels=channels * block**2)
    height, width = x.shape[2:]
    blocks = net.transpose(net.reshape(x, (1, channels, block, block, height, width)), (0, 1, 4, 2, 5, 3))
    return net.layer(net.transpose(net.reshape(blocks, (1, channels, height * block, width * block)), TO_NHWC))


@case("rearrangements", absent=("TRANSPOSE", "RESHAPE"))
def pixel_unshuffle(net):
    block, height, width = net.between(2, 3), net.between(2, 4), net.between(2, 4)
    x = net.input(1, height * block, width * block, 3)
    blocks = net.transpose(net.reshape(x, (1, height, block, width, block, 3)), (0, 1, 3, 5, 2, 4))
    return net.layer(net.reshape(blocks, (1, height, width, 3 * block**2)))


@case("layout", absent=("TRANSPOSE",), examples=20)
def channels_first_stretch(net):
    def residual(x):
        return net.binary("ADD", x, net.nchw_layer(x, channels=x.shape[1]))

    def gated(x):
        return net.binary("MUL", x, net.nchw_layer(net.reduce("MEAN", x, [2, 3]), channels=x.shape[1], kernel=1))

    steps = (
        residual,
        gated,
        lambda x: net.binary("ADD", x, net.normal(x.shape[1], 1, 1)),
        lambda x: net.binary("MUL", x, 1 + net.normal(x.shape[3]) / 8),
        lambda x: net.pad(x, [[0, 0], [0, 1], [1, 0], [2, 1]]),
        lambda x: net.concat([x, net.nchw_layer(x)], 1),
        lambda x: net.slice(x, 2, 1, x.shape[2]),
        lambda x: net.split(net.concat([x, x], 3), 3, 2)[1],
    )
    x = net.unary("RELU", net.nchw_layer(net.transpose(net.input(1, 8, 7, 3), TO_NCHW)))
    for _ in range(4):
        x = net.choose(*steps)(x)
    return net.reduce("MEAN", x, [2, 3], keep_dims=False) if net.choose(True, False) else net.transpose(x, TO_NHWC)


@case("layout", absent=("TRANSPOSE",))
def softmax_over_channels_first(net):
    swapped = net.transpose(net.nchw_layer(net.transpose(net.image(), TO_NCHW)), (0, 3, 2, 1))
    return net.transpose(net.transpose(net.unary("SOFTMAX", swapped, beta=1.0), (0, 3, 2, 1)), TO_NHWC)


@case("flatten", absent=("TRANSPOSE",))
def flatten_channels_first(net):
    x = net.unary("RELU", net.transpose(net.layer(net.image()), TO_NCHW))
    return net.dense(net.reshape(x, (1, x.size)), net.normal(7, x.size))


@case("past-reshapes", types=FLOAT, absent=("ADD", "RELU"))
def conv1d_with_bias(net):
    length = net.between(4, 9)
    y = net.conv(net.reshape(net.input(1, length, 3), (1, 1, length, 3)), net.normal(4, 1, 3, 3))
    return net.unary("RELU", net.binary("ADD", net.reshape(y, (1, length, 4)), net.normal(1, 1, 4)))


@case("batch-norm", types=FLOAT, absent=("MUL", "ADD", "SUB"))
def scale_and_shift_after_a_layer(net):
    x = net.image(4)
    x = net.choose(
        lambda: net.layer(x),
        lambda: net.conv(x, net.normal(1, 3, 3, 8), depthwise=True),
        lambda: net.transpose_conv(x, net.normal(3, 2, 2, 4)),
        lambda: net.dense(x, net.normal(5, x.size)),
    )()
    x = net.binary("MUL", net.binary("SUB", net.normal(x.shape[-1]), x), net.normal(x.shape[-1]))
    return net.binary("ADD", x, net.normal(1), activation=net.choose("NONE", "RELU"))


@case("activations", types=FLOAT, absent=("RELU", "RELU6", "MAXIMUM", "MINIMUM"))
def clamps_after_a_layer(net):
    x = net.binary("MUL", net.layer(net.image()), 4.0)
    x = net.choose(lambda: net.unary("RELU", x), lambda: net.binary("MAXIMUM", x, 0.0))()
    return net.choose(lambda: net.unary("RELU6", x), lambda: net.binary("MINIMUM", 6.0, x))()


@case("input-scaling", types=FLOAT, absent=("MUL", "ADD"))
def scale_and_shift_before_layers(net):
    x = net.binary("ADD", net.binary("MUL", net.image(4), net.normal(4)), net.normal(4))
    return [
        net.layer(x, padding="VALID"),
        net.conv(x, net.normal(1, 1, 1, 8), depthwise=True),
        net.dense(x, net.normal(3, x.size)),
    ]


@case("input-scaling", types=FLOAT, absent=("MUL", "ADD"))
def scale_before_a_reshape_and_a_layer(net):
    x = net.binary("ADD", net.binary("MUL", net.image(4), net.normal(4)), net.normal(4))
    return net.conv(net.reshape(x, (1, x.size // 4, 1, 4)), net.normal(3, 1, 1, 4))


@case("pads", absent=("PAD",))
def padding_that_is_same(net):
    x, kernel, stride = net.layer(net.image(), activation="RELU"), net.choose(3, 5), (net.between(1, 2),) * 2
    widths = [same_padding(size, kernel, stride[0]) for size in x.shape[1:3]]
    x = net.pad(net.pad(x, [(0, 0), widths[0], (0, 0), (0, 0)]), [(0, 0), (0, 0), widths[1], (0, 0)])
    return [
        net.layer(x, kernel=kernel, stride=stride, padding="VALID"),
        net.pool("MAX_POOL_2D", x, (kernel,) * 2, stride),
    ]


@case("layout", absent=("TRANSPOSE",))
def map_as_sequence(net):
    x = net.transpose(net.layer(net.image()), TO_NCHW)
    return net.transpose(net.unary("TANH", net.reshape(x, (1, x.shape[1], x.shape[2] * x.shape[3]))), (0, 2, 1))


@case("heads", types=FLOAT, absent=("TRANSPOSE",))
def heads_in_the_channels(net):
    count, depth = net.between(1, 3), net.between(2, 4)
    x = net.layer(net.image(), channels=count * 3 * depth, kernel=1)
    positions = x.shape[1] * x.shape[2]
    packed = net.transpose(net.reshape(x, (1, positions, count, 3 * depth)), (0, 2, 1, 3))
    q, k, v = (net.slice(packed, 3, at * depth, (at + 1) * depth) for at in range(3))
    scores = net.emit("BATCH_MATMUL", [q, net.transpose(k, (0, 1, 3, 2))], (1, count, positions, positions))
    weights = net.unary("SOFTMAX", net.binary("MUL", scores, 0.5), beta=1.0)
    mixed = net.transpose(net.emit("BATCH_MATMUL", [weights, v], v.shape), (0, 2, 1, 3))
    return net.reshape(mixed, (*x.shape[:3], count * depth))
