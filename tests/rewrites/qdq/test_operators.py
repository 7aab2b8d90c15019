"""Each quantized operator against onnxruntime, on the same integers. docs/quantization.md derives the bounds."""

import numpy as np
import pytest

from tests.helpers.qdq import Kept, Net

MAP = (1, 4, 12, 12)
WINDOW = {"kernel_shape": [3, 3], "pads": [1] * 4}
LAYERS = ("conv", "depthwise", "grouped", "transposed", "dense")
CASES = {}


def case(most_lsb, out=(0.023, 110), **functions):
    """Each function takes the net and an input with the qparams (0.02, 120). Its result is rounded to `out`."""
    CASES.update({name: (function, out, most_lsb) for name, function in functions.items()})


def other(net, *shape):
    return net.source(*(shape or MAP), scale=0.031, zero_point=97)


def integers(net, *values):
    return net.constant(values, "int64")


def dense(net, x, scheme):
    return net("Gemm", net("Flatten", x), *net.weights((40, 576), scheme), transB=1)


def transposed(net, x, scheme, **attributes):
    return net("ConvTranspose", x, *net.weights((4, 6, 3, 3), scheme, axis=1), strides=[2, 2], **attributes)


def batch_norm(net, x):
    return net("BatchNormalization", x, [0.5, -1, 1.2, 0.9], [0.1, 0, -0.4, 1], [0.2, 0, 0.1, -0.3], [1, 2, 0.5, 1.1])


case(
    0,
    out=(0.02, 120),
    relu=lambda net, x: net("Relu", x),
    clip=lambda net, x: net("Clip", x, -0.7, 1.3),
    max_pool=lambda net, x: net("MaxPool", x, strides=[2, 2], **WINDOW),
    max_pool_ceil=lambda net, x: net("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    nearest=lambda net, x: net("Resize", x, "", [1, 1, 2, 2], mode="nearest"),
    pad=lambda net, x: net("Pad", x, integers(net, 0, 0, 1, 2, 0, 0, 1, 0)),
    cat_alike=lambda net, x: net("Concat", x, net("Relu", x), axis=1),
)
case(
    1,
    out=(0.02, 120),
    average_alike=lambda net, x: net("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2]),
    average_with_border=lambda net, x: net("AveragePool", x, count_include_pad=1, **WINDOW),
    average_without_border=lambda net, x: net("AveragePool", x, **WINDOW),
    global_average_alike=lambda net, x: net("GlobalAveragePool", x),
    bilinear=lambda net, x: net("Resize", x, "", [1, 1, 2, 2], mode="linear"),
)
case(
    1,
    conv_per_channel=lambda net, x: net.conv(x, 4, 8),
    conv_per_tensor=lambda net, x: net.conv(x, 4, 8, scheme="per-tensor", strides=[2, 2]),
    conv_asymmetric=lambda net, x: net.conv(x, 4, 8, scheme="asymmetric"),
    conv_relu=lambda net, x: net("Relu", net.conv(x, 4, 8)),
    conv_clip=lambda net, x: net("Clip", net.conv(x, 4, 8), 0, 1.5),
    conv_batch_norm=lambda net, x: net("Relu", batch_norm(net, net.conv(x, 4, 4))),
    depthwise=lambda net, x: net.conv(x, 4, 4, group=4),
    depthwise_asymmetric=lambda net, x: net.conv(x, 4, 8, scheme="asymmetric", group=4),
    grouped=lambda net, x: net.conv(x, 4, 8, group=2),
    grouped_asymmetric=lambda net, x: net.conv(x, 4, 8, scheme="asymmetric", group=2),
    transposed=lambda net, x: transposed(net, x, "per-channel", pads=[1] * 4, output_padding=[1, 1]),
    transposed_asymmetric=lambda net, x: transposed(net, x, "asymmetric"),
    dense_per_channel=lambda net, x: dense(net, x, "per-channel"),
    dense_per_tensor=lambda net, x: dense(net, x, "per-tensor"),
    dense_asymmetric=lambda net, x: dense(net, x, "asymmetric"),
    add=lambda net, x: net("Add", x, other(net)),
    add_relu=lambda net, x: net("Relu", net("Add", x, other(net))),
    sub=lambda net, x: net("Sub", x, other(net)),
    mul=lambda net, x: net("Mul", x, other(net)),
    excite=lambda net, x: net("Mul", x, other(net, 1, 4, 1, 1)),
    matmul=lambda net, x: net("MatMul", x, other(net)),
    cat=lambda net, x: net("Concat", x, other(net), axis=1),
    add_scalar=lambda net, x: net("Add", x, 0.337),
    mul_scalar=lambda net, x: net("Mul", x, -0.71),
    div_scalar=lambda net, x: net("Div", x, 1.7),
    negative=lambda net, x: net("Neg", x),
    batch_norm=batch_norm,
    sigmoid=lambda net, x: net("Sigmoid", x),
    tanh=lambda net, x: net("Tanh", x),
    leaky_relu=lambda net, x: net("LeakyRelu", x, alpha=0.1),
    hard_swish=lambda net, x: net("HardSwish", x),
)
case(
    1,
    out=(0.004, 128),
    average_finer=lambda net, x: net("AveragePool", x, count_include_pad=1, strides=[2, 2], **WINDOW),
    global_average_finer=lambda net, x: net("AveragePool", x, kernel_shape=[12, 12]),
)
case(
    1,
    out=(1 / 256, 0),
    hard_sigmoid=lambda net, x: net("HardSigmoid", x, alpha=1 / 6),
    softmax=lambda net, x: net("Softmax", x, axis=1),
)
# The kernel's own step of 1/256 is two of these.
case(2, out=(1 / 512, 0), sigmoid_finer=lambda net, x: net("Sigmoid", x))


@pytest.mark.parametrize("name", CASES)
def test_an_operator_keeps_within_its_bound_with_no_data(name):
    function, out, most_lsb = CASES[name]
    net = Net()
    kept = Kept(net.model(net.rounded(function(net, net.source(*MAP)), *out)), count=2)

    assert kept.source.quantized and kept.is_exact and kept.is_wholly_mapped
    assert "TRANSPOSE" not in kept.kinds or name == "matmul"
    assert kept.body.outputs[0].quantization.scale == np.float32(out[0])
    assert kept.body.outputs[0].quantization.zero_point == out[1]
    assert max(kept.differences(runtime).max() for runtime in ("2.5", "xnnpack")) <= most_lsb


def test_operators_keep_their_bounds_in_uint8_where_asymmetric_weights_call_for_it():
    net = Net()
    x = net.source(*MAP)
    chosen = [case for name, case in CASES.items() if case[2] <= 1 and not name.startswith(LAYERS)]
    outputs = [net.rounded(function(net, x), *out) for function, out, _ in chosen]
    kept = Kept(net.model(*outputs, net.rounded(net.conv(x, 4, 4, scheme="asymmetric"), 0.02)), count=1, tail="none")

    assert {op.output.dtype for op in kept.body.operators if op.kind in ("ADD", "MUL", "LOGISTIC")} == {"uint8"}
    assert kept.is_exact and kept.is_wholly_mapped and kept.differences("2.5").max() <= 1
