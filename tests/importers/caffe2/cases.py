"""A small net for each operator and each of its forms. The input is `data`, of SHAPE, and the result is `out`."""

import numpy as np

from tests.importers.caffe2.nets import Nets, grid

SHAPE = (1, 9, 10, 8)
STEP = 0.05  # Of the input, and of most results.
INPUT, RESULT = grid(STEP, 120), grid(STEP, 90)
NHWC = {"order": "NHWC"}
WEIGHT_SCALE = 0.002


def quantized(net, name="x", on=INPUT):
    return net.op("Int8Quantize", "data", name, **on)


def random_weights(net, shape):
    """Without VNNI, DNNLOWP adds pairs of products in 16 bits, which weights of a full 8 bits overflow."""
    stored = net.random.integers(65, 192, shape) if net.engine else net.random.integers(0, 256, shape)
    return net.uint8s("w", stored, WEIGHT_SCALE, 131)


def weighted(kind, shape, filters=None, bias_scale=STEP * WEIGHT_SCALE, source=quantized, **arguments):
    def build(net):
        weights = random_weights(net, shape)
        bias = net.int32s("b", net.random.integers(-9000, 9000, filters or shape[0]), bias_scale)
        net.op(kind, f"{source(net)} {weights} {bias}", **NHWC | RESULT | arguments)

    return build


def unary(kind, outputs="out", **arguments):
    return lambda net: net.op(kind, quantized(net), outputs, **arguments)


def joined(kind, outputs="out", second=None, **arguments):
    def build(net):
        net.op("Scale", "data", "halved", scale=-0.45)
        net.op(
            kind, f"{quantized(net)} {net.op('Int8Quantize', 'halved', 'y', **second or INPUT)}", outputs, **arguments
        )

    return build


def channels_first(net):
    return net.op("Int8Quantize", net.op("NCHW2NHWC", "data", "data_nhwc"), "x", **INPUT)


def pooled(net):
    return net.op("Int8MaxPool", quantized(net), "pool", kernel=2, stride=2, **NHWC, **INPUT)


def in_place(net):
    """The sum reads `x` as it was before the second ReLU, under a name that is written three times."""
    x = net.op("Int8Relu", quantized(net), "x", **INPUT)
    y = net.op("Int8AveragePool", x, "y", kernel=3, pad=1, **NHWC, **grid(0.02, 200))
    net.op("Int8Sum", f"{x} {y}", x, **RESULT)
    net.op("NHWC2NCHW", net.op("Int8Dequantize", x, "real"))


def filled_twice(net):
    net.uint8s("w", np.zeros((4, 1, 1, 8)), 1.0, 0)
    net.fill("XavierFill", "b", shape=[4])
    net.fill("ConstantFill", "data", shape=[1])
    weighted("Int8Conv", (4, 1, 1, 8), kernel=1)(net)


def float_bias(net):
    weights = random_weights(net, (4, 1, 1, 8))
    net.op("Int8Conv", f"{quantized(net)} {weights} {net.normal('b', 4)}", kernel=1, **NHWC, **RESULT)


def weights_quantized_in_the_net(net):
    turned = net.op("NCHW2NHWC", net.normal("w", 4, 8, 3, 3), "w_nhwc")
    weights = net.op("Int8Quantize", turned, "w_int8", **grid(0.01, 128))
    bias = net.int32s("b", np.arange(4) * 500, STEP * 0.01)
    net.op("Int8Conv", f"{quantized(net)} {weights} {bias}", kernel=3, **NHWC, **RESULT)


def layer(kind, *shapes, outputs="out", **arguments):
    def build(net):
        constants = [net.normal(f"c{index}", *shape) for index, shape in enumerate(shapes)]
        net.op(kind, " ".join(["data", *constants]), outputs, **arguments)

    return build


def batch_norm(net):
    variance = net.floats("variance", net.random.uniform(0.5, 2, 9))
    vectors = " ".join(net.normal(name, 9) for name in ("scale", "bias", "mean"))
    net.op("SpatialBN", f"data {vectors} {variance}", is_test=1, epsilon=0.01)


def mixed_layouts(net):
    """One operand is held channels first, and the other is not."""
    pool = net.op("MaxPool", "data", "pool", kernel=3, pad=1, **NHWC)
    net.op("Concat", f"{net.op('Sum', f'data {pool} data', 'sum')} {pool}", "out sizes", axis=2)


def reshaped_by_a_blob(net):
    net.op("Reshape", f"data {net.fill('GivenTensorInt64Fill', 'shape', shape=[3], values=[0, -1, 4])}", "out old")


def squeezed(net):
    net.op("Squeeze", net.op("AveragePool", "data", "mean", global_pooling=1), dims=[2, 3])


OTHER = grid(0.03, 100)
PADS = {"pad_t": 0, "pad_l": 1, "pad_b": 2, "pad_r": 0}

# These only pick or move values.
EXACT = {
    "quantize": lambda net: quantized(net, "out"),
    "dequantize": unary("Int8Dequantize"),
    "relu": unary("Int8Relu", **INPUT),
    "max_pool": unary("Int8MaxPool", kernel=3, stride=2, pad=1, **NHWC, **INPUT),
    "max_pool_relu": unary("Int8MaxPoolRelu", kernel=2, **NHWC, **INPUT),
    "max_pool_caffe_pads": unary("Int8MaxPool", kernel=3, stride=2, legacy_pad=3, **NHWC, **INPUT),
    "max_pool_caffe_last_window": unary("Int8MaxPool", kernel=2, stride=2, pad=1, legacy_pad=3, **NHWC, **INPUT),
    "max_pool_global": unary("Int8MaxPool", global_pooling=1, **NHWC, **INPUT),
    "concat": joined("Int8Concat", **NHWC, **INPUT),
    "concat_nchw": joined("Int8Concat", order="NCHW", **INPUT),
    "concat_no_order": joined("Int8Concat", **INPUT),
    "concat_of_two_grids": joined("Int8Concat", second=OTHER, **NHWC, **INPUT),
    "flatten": lambda net: net.op("Int8Flatten", pooled(net), **INPUT),
    "reshape": lambda net: net.op("Int8Reshape", pooled(net), "out old", shape=[0, -1, 16], **INPUT),
    "transpose": unary("Int8Transpose", axes=[0, 2, 3, 1], **INPUT),
    "slice": unary("Int8Slice", starts=[0, 0, 0, 2], ends=[-1, -1, -1, -3], **INPUT),
    "resize": unary("Int8ResizeNearest", height_scale=2.0, width_scale=3.0, **INPUT),
    "resize_by_a_fraction": unary("Int8ResizeNearest", height_scale=1.5, width_scale=0.5, **INPUT),
    "shuffle": unary("Int8ChannelShuffle", group=2, kernel=1, **NHWC, **INPUT),
    "dnnlowp_max_pool_ignores_its_grid": unary("Int8MaxPool", kernel=2, **NHWC, **OTHER),
    "dnnlowp_relu_ignores_its_grid": unary("Int8Relu", **OTHER),
}
# These round their result once.
ROUNDED = {
    "conv": weighted("Int8Conv", (6, 3, 3, 8), kernel=3, pad=1),
    "conv_relu": weighted("Int8ConvRelu", (6, 3, 3, 8), kernel=3, stride=2),
    "conv_after_nchw": weighted("Int8Conv", (6, 3, 3, 9), source=channels_first, kernel=3),
    "conv_uneven": weighted("Int8Conv", (6, 3, 2, 8), kernel_h=3, kernel_w=2, stride_h=1, stride_w=2, **PADS),
    "conv_lists": weighted("Int8Conv", (6, 2, 3, 8), kernels=[2, 3], strides=[2, 1], pads=[1, 0, 0, 2]),
    "conv_same": weighted("Int8Conv", (6, 3, 3, 8), kernel=3, stride=2, legacy_pad=2),
    "conv_valid": weighted("Int8Conv", (6, 3, 3, 8), kernel=3, legacy_pad=1),
    "conv_dilated": weighted("Int8Conv", (6, 3, 3, 8), kernel=3, dilation=2, pad=2),
    "conv_grouped": weighted("Int8Conv", (6, 3, 3, 4), kernel=3, group=2),
    "conv_depthwise": weighted("Int8ConvRelu", (8, 3, 3, 1), kernel=3, pad=1, group=8),
    "conv_ignores_the_bias_scale": weighted("Int8Conv", (6, 1, 1, 8), bias_scale=1.0, kernel=1),
    "conv_transpose": weighted("Int8ConvTranspose", (8, 3, 3, 5), 5, kernel=3, stride=2, pad=1, adj=1),
    "fc": weighted("Int8FC", (7, 160), source=pooled),
    "sum": joined("Int8Sum", second=OTHER, **RESULT),
    "sum_relu": joined("Int8SumRelu", second=OTHER, **RESULT),
    "add": joined("Int8Add", second=OTHER, **RESULT),
    "add_relu": joined("Int8AddRelu", second=OTHER, **RESULT),
    "average_pool": unary("Int8AveragePool", kernel=3, stride=2, **NHWC, **INPUT),
    "average_pool_on_its_own_grid": unary("Int8AveragePool", kernel=3, **NHWC, **grid(0.011, 100)),
    "average_pool_padded": unary("Int8AveragePool", kernel=3, pad=1, **NHWC, **grid(0.011, 100)),
    "average_pool_relu": unary("Int8AveragePoolRelu", kernel=3, **NHWC, **grid(0.011, 100)),
    "average_pool_global": unary("Int8AveragePool", global_pooling=1, **NHWC, **grid(0.003, 128)),
    "leaky_relu": unary("Int8LeakyRelu", alpha=0.21, **OTHER),
    "sigmoid": unary("Int8Sigmoid", **grid(1 / 256)),
    "softmax": lambda net: net.op("Int8Softmax", pooled(net), **grid(1 / 256)),
    "in_place": in_place,
    "filled_twice": filled_twice,
    "weights_quantized_in_the_net": weights_quantized_in_the_net,
    "dnnlowp_conv": weighted("Int8ConvRelu", (6, 3, 3, 8), kernel=3, pad=1),
    "dnnlowp_conv_nchw": weighted("Int8Conv", (6, 9, 3, 3), kernel=3, order="NCHW"),
    "dnnlowp_float_bias": float_bias,
    "dnnlowp_fc_relu": weighted("Int8FCRelu", (7, 160), source=pooled),
    "dnnlowp_sum_relu": joined("Int8SumRelu", second=OTHER, **RESULT),
    "dnnlowp_before_a_relu": weighted("Int8Conv", (6, 1, 1, 8), kernel=1, followed_by="Relu"),
    "dnnlowp_mul": joined("Int8Mul", second=OTHER, **RESULT),
    "dnnlowp_concat": joined("Int8Concat", "out sizes", second=OTHER, **grid(0.043, 128)),
    "dnnlowp_average_pool_padded": unary("Int8AveragePool", kernel=3, pad=1, **NHWC, **grid(0.011, 100)),
}
FLOAT = {
    "float_conv": layer("Conv", (4, 9, 3, 3), (4,), kernel=3, pad=1, stride=2),
    "float_conv_nhwc": layer("Conv", (4, 3, 3, 4), kernel=3, group=2, **NHWC),
    "float_conv_transpose": layer("ConvTranspose", (9, 4, 2, 2), (4,), kernel=2, stride=2),
    "float_fc": layer("FC", (5, 720), (5,)),
    "float_fc_on_the_last_axis": layer("FC", (5, 8), (5,), axis=3),
    "float_max_pool": layer("MaxPool", kernel=3, stride=2, legacy_pad=3),
    "float_average_pool": layer("AveragePool", kernel=3, **PADS),
    "float_average_pool_caffe_pads": layer("AveragePool2D", kernel=3, stride=2, legacy_pad=3),
    "float_average_pool_with_pads": layer("AveragePool", kernel=3, pad=1, count_include_pad=1),
    "float_batch_norm": batch_norm,
    "float_lrn": layer("LRN", outputs="out scale", size=5, alpha=0.1, beta=0.75),
    "float_prelu": layer("PRelu", (9,)),
    "float_mul_by_channel": layer("Mul", (9,), broadcast=1, axis=1),
    "float_add_by_letter": layer("Add", (9,), broadcast=1, axis_str="C", order="NCHW"),
    "float_sub_at_the_end": layer("Sub", (10, 8), broadcast=1),
    "float_div": layer("Div", (9, 1, 1)),
    "float_stack": layer("Concat", SHAPE, outputs="out sizes", axis=1, add_axis=1),
    "float_softmax": layer("Softmax", axis=2),
    "float_resize": layer("ResizeNearest", height_scale=2.0, width_scale=2.0),
    "float_shuffle": layer("ChannelShuffle", group=3),
    "float_clip": layer("Clip", min=0.0, max=1.5),
    "float_dropout": layer("Dropout", outputs="out mask", is_test=1),
    "float_mixed_layouts": mixed_layouts,
    "float_reshape": reshaped_by_a_blob,
    "float_squeeze": squeezed,
    **{
        f"float_{kind.lower()}": layer(kind)
        for kind in ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Flatten", "Transpose")
    },
}
CASES = EXACT | ROUNDED | FLOAT


def nets_of(name):
    net = Nets(name, engine="DNNLOWP" if name.startswith("dnnlowp") else "")
    net.fill("ConstantFill", "unused", shape=[1])
    CASES[name](net)
    net.predict.external_output.append(b"out")
    return net


def step_of(name):
    """Of the last grid in the net."""
    stated = [argument.f for op in nets_of(name).predict.op for argument in op.arg if argument.name == b"Y_scale"]
    return stated[-1]
