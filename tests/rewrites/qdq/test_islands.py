"""What a quantized source leaves in float is closed, and its own scales stay."""

import numpy as np
import pytest

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Builder, Quantization, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from tests.helpers.integer_graphs import int8, weights
from tests.helpers.qdq import Kept, Net, from_quantized, image, job_for
from tests.helpers.quantizing import closeness, normal

SHAPE = (1, 3, 8, 8)
PIXELS = [image(SHAPE, mean=(116.3,), std=(57.1,))]


def float_conv(net, x, inputs, name):
    return net("Conv", x, net.floats(4, inputs, 3, 3), [0.1, 0, -0.2, 0.3], pads=[1] * 4, name=name)


def quantized_conv(net, x, inputs=4):
    return net.rounded(net.conv(net.rounded(x, 0.02, 120), inputs, 4), 0.025, 130)


def middle(net):
    x = quantized_conv(net, net.input(*SHAPE), 3)
    y = float_conv(net, net("Relu", float_conv(net, x, 4, "island")), 4, "second")
    return quantized_conv(net, net("Add", x, y))


def stem(net):
    return quantized_conv(net, net("Relu", float_conv(net, net.input(*SHAPE), 3, "island")))


def head(net):
    return net("Sigmoid", float_conv(net, quantized_conv(net, net.input(*SHAPE), 3), 4, "island"))


def unrounded_sum(net):
    """As TensorRT wants it: only the inputs of layers are rounded."""
    x = quantized_conv(net, net.input(*SHAPE), 3)
    return quantized_conv(net, net("Add", x, net.conv(x, 4, 4, input_scale=0.025, name="island")))


def shared_input(net):
    x = net.input(*SHAPE)
    return quantized_conv(net, net("Add", float_conv(net, x, 3, "island"), quantized_conv(net, x, 3)))


ISLANDS = [middle, stem, head, unrounded_sum, shared_input]


@pytest.mark.parametrize("make", ISLANDS)
def test_an_island_is_calibrated_between_the_sources_scales(make):
    net = Net()
    kept = Kept(net.model(make(net)), PIXELS, calibrate=True)

    assert kept.is_wholly_mapped and "TRANSPOSE" not in kept.kinds and not kept.is_exact
    assert "island" in kept.notices["islands_calibrated"].message
    qparams = {x.quantization for x in kept.body.tensors}
    assert Quantization.of(0.025, 2) in qparams and Quantization.of(0.02, -8) in qparams
    assert kept.differences().mean() < 0.7


def test_integer_weights_in_an_island_stay_as_they_are():
    net = Net()
    kept = Kept(net.model(unrounded_sum(net)), PIXELS, calibrate=True)
    theirs, ours = (
        next(op.input(1) for op in graph.operators if (op.kind, op.origin) == ("CONV_2D", "island"))
        for graph in (kept.source.graph, kept.body)
    )
    assert ours.quantization == theirs.quantization
    np.testing.assert_array_equal(ours.values, theirs.values)


@pytest.mark.parametrize("make", ISLANDS)
def test_without_data_the_island_is_named(make):
    net = Net()
    with pytest.raises(InputError, match=r"computes in float in .*island") as raised:
        Kept(net.model(make(net)), PIXELS)
    assert "--data" in raised.value.remedy


def test_one_float_layer_between_qdq_pairs_needs_no_data():
    net = Net()
    y = net("ConvTranspose", quantized_conv(net, net.input(*SHAPE), 3), net.floats(4, 4, 2, 2), strides=[2, 2])
    kept = Kept(net.model(quantized_conv(net, y)), PIXELS)
    assert kept.is_wholly_mapped and "weights_rounded" in kept.notices and kept.differences().mean() < 0.3


@pytest.mark.parametrize("calibrate", [False, True])
def test_a_last_softmax_in_float_is_closed_if_there_is_data_and_is_a_tail_if_not(calibrate):
    net = Net()
    kept = Kept(
        net.model(net("Softmax", quantized_conv(net, net.input(*SHAPE), 3), axis=1)), PIXELS, calibrate=calibrate
    )
    assert not kept.built.problems and (kept.built.tail is None) == calibrate == ("SOFTMAX" in kept.kinds)


def test_a_tflite_with_a_float_head_is_closed_too():
    x, net = int8("x", (1, 6, 6, 4), 0.03), Builder("head")
    y = net.conv(x, weights((4, 3, 3, 4)), out=int8("y", x.shape, 0.04))
    real = net.reshape(net.unary("DEQUANTIZE", y, Tensor("real", y.shape)), (1, y.size))
    graph = net.graph([x], [net.dense(real, normal(10, y.size) / 12)])

    built = from_quantized(graph, job_for(graph, calibrate=True))

    assert not built.problems and built.tail is None
    feed = x.stored(normal(*x.shape))
    (given,) = Interpreter(built.body)([feed.view(np.uint8) ^ 128])
    assert closeness(Interpreter(graph)([feed])[0], built.body.outputs[0].real(given)) > 25
