"""The source's integers and qparams reach the built file, and what cannot is reported."""

import numpy as np
import pytest
from onnx import numpy_helper

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import read_graph, write_graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.importers.onnx.source import source_from_onnx
from edgetpu_pipeline.recipe.source import SourceSection
from edgetpu_pipeline.rewrites.repairs.dequantize import dequantize
from tests.helpers.qdq import Kept, Net, image

MAP = (1, 4, 8, 8)
IMAGENET = {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}


def layers(kept):
    return [op for op in read_graph(write_graph(kept.body)).operators if "CONV" in op.kind]


def one_layer(scheme, dtype="uint8"):
    net = Net(dtype)
    return net, net.model(net.rounded(net.conv(net.source(*MAP), 4, 6, scheme=scheme), 0.023, 110))


def as_uint8(tensor):
    return np.add(tensor.quantization.zero_points, 128 * (tensor.dtype == "int8")).tolist()


@pytest.mark.parametrize("scheme", ["per-channel", "per-tensor", "asymmetric"])
def test_weights_biases_and_qparams_are_the_sources_own(scheme):
    net, model = one_layer(scheme)
    stored = [numpy_helper.to_array(each) for each in net.constants]
    (weights,) = (values for values in stored if values.ndim == 4)
    (bias,) = (values for values in stored if values.dtype == np.int32 and values.any())

    (conv,) = layers(Kept(model))

    np.testing.assert_array_equal(conv.input(1).data, weights.transpose(0, 2, 3, 1), strict=True)
    np.testing.assert_array_equal(conv.input(2).data, bias, strict=True)
    assert any(np.array_equal(values.ravel(), conv.input(1).quantization.scales) for values in stored)
    assert [x.quantization.scale for x in (conv.input(0), conv.output)] == np.float32([0.02, 0.023]).tolist()
    assert [as_uint8(x) for x in (conv.input(0), conv.output)] == [[120], [110]]


def test_a_bias_that_float32_cannot_hold_is_kept():
    net, bias = Net(), [2**30 + 1, -(2**24) - 1]
    weights = net.stored(np.ones((2, 4, 1, 1)), 1e-7)
    y = net("Conv", net.source(*MAP), weights, net.stored(bias, np.float32(1e-7) * np.float32(0.02), dtype="int32"))
    kept = Kept(net.model(net.rounded(y, 0.02)))
    assert layers(kept)[0].input(2).data.tolist() == bias and kept.differences().max() <= 1


def test_a_zero_point_for_each_channel_is_requantized_and_reported():
    kept = Kept(one_layer("per-channel asymmetric")[1])
    (conv,) = layers(kept)
    assert not kept.is_exact and kept.is_wholly_mapped and not any(conv.input(1).quantization.zero_points)
    assert "by up to 0.35%" in kept.notices["weights_rounded"].message
    assert kept.differences().max() <= 1


def test_layers_that_need_either_type_share_a_model():
    net = Net()
    x = net.rounded(net.conv(net.source(*MAP), 4, 4, scheme="asymmetric"), 0.02)
    x = net.rounded(net.conv(x, 4, 4, scheme="asymmetric"), 0.02)
    kept = Kept(net.model(net.rounded(net.conv(x, 4, 4), 0.02)))
    assert kept.kinds == ["CONV_2D", "CONV_2D", "QUANTIZE", "CONV_2D", "QUANTIZE"]
    assert kept.is_exact and kept.is_wholly_mapped and kept.differences("2.6").max() <= 1


def test_training_with_fake_quantization_keeps_its_integers_and_its_reduced_range():
    """As PyTorch has it: float weights that are rounded, a batch norm that is undone and redone, a clamp at 127."""
    net, factors = Net(), np.float32([1.2, 0.7, 1.1])
    steps, qparams = net.random.integers(-128, 128, (3, 4, 3, 3)), net.grid(0.002, 128, "int8")
    weights = net("DequantizeLinear", net("QuantizeLinear", (steps + 0.3) * 0.002, *qparams), *qparams)
    y = net("Div", net("Conv", net.source(*MAP), weights), factors.reshape(3, 1, 1))
    y = net("Relu", net("BatchNormalization", y, factors, [0.1, -0.2, 0.3], [0.2, 0, 0.1], [1, 1, 1], epsilon=0.0))
    qparams = net.grid(0.005, 0)
    reduced = net("Clip", net("QuantizeLinear", y, *qparams), "", net.constant(127, "uint8"))
    kept = Kept(net.model(net("DequantizeLinear", reduced, *qparams)))

    (conv,) = layers(kept)
    np.testing.assert_array_equal(conv.input(1).data, steps.transpose(0, 2, 3, 1))
    assert conv.input(1).quantization.scales == (np.float32(0.002),)
    assert kept.is_exact and "MINIMUM" in kept.kinds and kept.differences().max() <= 1


def test_integer_ends_and_values_that_are_read_with_another_scale():
    net = Net()
    x = net("Transpose", net.input(1, 8, 8, 4, dtype="uint8"), perm=[0, 3, 1, 2])
    y = net("QuantizeLinear", net.conv(net("DequantizeLinear", x, *net.grid(0.02, 120)), 4, 4), *net.grid(0.03))
    y = net("Transpose", net("DequantizeLinear", y, *net.grid(0.06, 100)), perm=[0, 2, 3, 1])
    model = net.model(net("QuantizeLinear", y, *net.grid(0.06, 100)))
    kept = Kept(model, as_they_are=True)
    assert kept.is_exact and kept.is_wholly_mapped and kept.differences().max() <= 1


@pytest.mark.parametrize(("scheme", "dtype"), [("per-channel", "int8"), ("asymmetric", "uint8")])
@pytest.mark.parametrize(
    ("qparams", "preprocessing"),
    [
        ((0.018658, 114), IMAGENET),
        ((0.037463, 57), IMAGENET),
        ((0.003907, 0), {"std": (255,)}),
        ((1.07, 116), {"mean": (103.9, 116.8, 123.7), "bgr": True}),
    ],
)
def test_nearly_every_level_of_a_pixel_gets_the_sources_step(qparams, preprocessing, scheme, dtype):
    net, shape = Net(dtype), (1, 3, 32, 32)
    x = net.rounded(net.input(*shape), *qparams)
    y = net.rounded(net.conv(x, 3, 2, scheme=scheme, input_scale=qparams[0]), qparams[0])
    kept = Kept(net.model(x, y), [image(shape, **preprocessing)], count=1)
    for runtime, most_share in (("xnnpack", 0.002), ("2.5", 0.01)):
        of_the_input = kept.differences(runtime)[: np.prod(shape)]
        assert of_the_input.max() <= 1 and of_the_input.mean() <= most_share
    assert not kept.notices  # Half the range is spare with a reduced range, which is no contradiction.


def test_a_normalization_in_float_before_the_first_rounding_needs_no_data():
    net, shape = Net(), (1, 3, 16, 16)
    x = net.input(*shape)
    channels = [net("Gather", x, net.constant([at], "int64"), axis=1) for at in (2, 1, 0)]
    stem = net("Concat", *(net("Div", net("Sub", c, 0.4 + n / 20), 0.23) for n, c in enumerate(channels)), axis=1)
    y = net.rounded(net.conv(net.rounded(stem, 0.02, 120), 3, 4), 0.03)
    kept = Kept(net.model(y), [image(shape, std=(255,))])
    assert kept.kinds == ["QUANTIZE", "CONV_2D", "CONV_2D", "QUANTIZE"] and kept.is_exact
    assert kept.differences("xnnpack").mean() < 0.01


@pytest.mark.parametrize(("producer", "wanted"), [("onnx.quantize", ["RELU", "RELU6"]), ("pytorch", [])])
def test_relus_that_were_folded_into_qparams_come_back_without_the_scales(producer, wanted):
    net = Net()
    x = net.rounded(net.conv(net.source(*MAP), 4, 4), 0.02, 0)
    model = net.model(net.rounded(net.conv(x, 4, 4), 6 / 255, 0))
    model.producer_name = producer
    unrounded = dequantize(source_from_onnx(model, SourceSection(), "onnx").graph)
    assert [op.kind for op in unrounded.operators if "RELU" in op.kind] == wanted
    assert (Interpreter(unrounded)([np.ones(MAP, np.float32)])[0].min() >= 0) == bool(wanted)


def test_scales_for_each_channel_of_an_activation_are_calibrated_anew():
    net = Net()
    x = net.rounded(net.conv(net.source(*MAP), 4, 4), [0.02, 0.03, 0.02, 0.04], [128] * 4, axis=1)
    kept = Kept(net.model(net.rounded(net.conv(x, 4, 4), 0.03)), calibrate=True)
    assert kept.is_wholly_mapped and {"grids_not_kept", "islands_calibrated"} <= kept.notices.keys()
    wanted = list(map(Interpreter(kept.source.reference), kept.source_feeds()))  # onnxruntime fuses this wrongly.
    assert kept.differences(wanted=wanted).mean() < 0.5


def test_weights_in_blocks_are_rounded_anew():
    net = Net()
    weights = net.stored(
        net.random.integers(-7, 8, (16, 5)), net.random.uniform(0.02, 0.04, (4, 5)), axis=0, block_size=4
    )
    kept = Kept(net.model(net.rounded(net("MatMul", net.source(1, 16), weights), 0.02)))
    assert kept.is_wholly_mapped and "weights_rounded" in kept.notices and kept.differences().max() <= 1


@pytest.mark.parametrize("scale", [0.0, -1.0, np.nan, [0.1, 0.2]])
def test_a_faulty_scale_is_named_with_its_node(scale):
    net = Net()
    y = net("QuantizeLinear", net.input(*MAP), scale, name="culprit")
    with pytest.raises(InputError, match="QuantizeLinear in culprit"):
        source_from_onnx(net.model(y), SourceSection(), "onnx")
