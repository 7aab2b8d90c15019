"""The quantized model takes raw pixels, and its normalization costs an operator only where it must."""

import numpy as np
import pytest

from edgetpu_pipeline.data.feeds import Feeds, ModelInputs, feed
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.graph import Builder, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.records.preprocessing import Preprocessing
from edgetpu_pipeline.rewrites.input.normalization import fold_normalization
from tests.helpers.quantizing import Case, closeness, kinds, normal, stacked

IMAGENET = {"mean": (123.7, 116.3, 103.5), "std": (58.4, 57.1, 57.4)}
FAR_APART = {"mean": (30.0, 120.0, 220.0), "std": (20.0, 50.0, 90.0), "bgr": True}
ONE_MEAN = {"mean": (114.0,), "std": (20.0, 50.0, 90.0), "bgr": True}
BORDER = [(0, 0), (1, 1), (1, 1), (0, 0)]
WEIGHTS, BIAS = normal(4, 3, 3, 3), normal(4)

FRONTS = {
    "valid": lambda b, x: b.conv(x, WEIGHTS, BIAS, padding="VALID"),
    "same": lambda b, x: b.conv(x, WEIGHTS, BIAS),
    "pad": lambda b, x: b.conv(b.pad(x, BORDER), WEIGHTS, BIAS, padding="VALID"),
    "two layers": lambda b, x: b.concat([b.conv(x, WEIGHTS, BIAS), b.conv(x, normal(2, 1, 1, 3))], 3),
    "depthwise": lambda b, x: b.conv(x, normal(1, 3, 3, 6), depthwise=True, padding="VALID"),
    "dense": lambda b, x: b.dense(b.reshape(x, (1, 48)), normal(5, 48)),
    "pool": lambda b, x: b.conv(b.pool("AVERAGE_POOL_2D", x, (2, 2), (2, 2)), normal(4, 1, 1, 3)),
    "no layer": lambda b, x: b.unary("ABS", x),
}


def image_case(front, shape=(1, 4, 4, 3), dtype="float32", **keys):
    builder, x = Builder("front"), Tensor("image", shape, dtype)
    image = Preprocessing(height=4, width=4, channels=3 if len(shape) == 4 else 1, **keys)
    graph = builder.graph([x], [front(builder, x)])
    spec = InputSpec("image", shape, image, dtype=dtype)
    return Case(graph, lambda rng, tensor: rng.integers(256, size=shape), [spec])


def reference_closeness(case, quantized):
    run = Interpreter(quantized.float_reference)
    feeds = Feeds(case.unseen, ModelInputs.float_reference(case.inputs, quantized.float_reference.inputs))
    return closeness(case.expected()[0], stacked(map(run, feeds))[0])


@pytest.mark.parametrize(
    ("front", "keys", "added"),
    [
        *[(front, FAR_APART, []) for front in ("valid", "dense", "pool")],
        *[(front, ONE_MEAN, []) for front in ("same", "pad", "two layers")],
        *[(front, FAR_APART, ["ADD"]) for front in ("same", "pad", "two layers")],
        ("same", IMAGENET, ["ADD"]),
        ("same", {"mean": (-40.0,), "std": (50.0,)}, ["ADD"]),
        ("depthwise", IMAGENET, []),
        ("depthwise", FAR_APART, ["CONV_2D"]),
        ("no layer", IMAGENET, ["DEPTHWISE_CONV_2D"]),
        ("no layer", {"mean": (100.0,), "std": (50.0,)}, []),
    ],
)
def test_the_fold_is_exact_to_the_borders(front, keys, added):
    case = image_case(FRONTS[front], **keys)
    quantized = case.quantize("fast")

    assert kinds(quantized.graph) == added + kinds(case.graph)
    assert reference_closeness(case, quantized) > 90
    assert case.sqnr(quantized.graph, "2.5") > 35


def test_a_mean_between_two_levels_needs_no_operator():
    case = image_case(FRONTS["same"], mean=(127.5,), std=(127.5,))
    quantized = case.quantize("fast")

    assert kinds(quantized.graph) == ["CONV_2D"]
    assert reference_closeness(case, quantized) > 44  # Half a level, and only in the padding.


def test_the_models_own_rescaling_is_absorbed():
    def front(b, x):
        flipped = b.emit("REVERSE_V2", [b.binary("MUL", x, 1 / 255), b.constant([3], "int32")], x.shape)
        centred = b.binary("SUB", [0.4, 0.5, 0.6], flipped)
        return FRONTS["valid"](b, b.binary("DIV", centred, [0.2, 0.3, 0.25]))

    case = image_case(front)
    quantized = case.quantize("fast")

    assert kinds(quantized.graph) == ["CONV_2D"]
    assert quantized.graph.inputs[0].name == "image"
    assert reference_closeness(case, quantized) > 90


def test_a_source_that_casts_bytes_needs_no_cast():
    case = image_case(lambda b, x: FRONTS["same"](b, b.unary("CAST", x, Tensor("real", x.shape))), dtype="uint8")
    quantized = case.quantize("fast").graph

    assert kinds(quantized) == ["CONV_2D"]
    assert case.sqnr(quantized) > 39


def test_an_image_without_a_channel_axis_is_normalized_too():
    case = image_case(lambda b, x: b.unary("ABS", x), shape=(1, 4, 4), mean=(-300.0,), std=(100.0,))

    assert case.sqnr(case.quantize("fast").graph, "2.5") > 54


def test_each_pixel_value_has_a_level_of_its_own():
    case = image_case(FRONTS["valid"], **IMAGENET)
    quantized = case.quantize("fast")
    tensor, sample = quantized.graph.inputs[0], case.unseen[0]

    (fed,) = feed(sample, ModelInputs.float_reference(case.inputs, quantized.float_reference.inputs))
    np.testing.assert_array_equal(tensor.stored(fed), sample.arrays[0].astype(int) - 128)


def test_mirroring_a_grey_image_is_not_taken_for_a_change_of_channel_order():
    case = image_case(
        lambda b, x: b.unary("ABS", b.emit("REVERSE_V2", [x, b.constant([-1], "int32")], x.shape)), (1, 4, 4)
    )

    assert kinds(fold_normalization(case.graph, case.inputs).graph) == ["REVERSE_V2", "ABS"]
