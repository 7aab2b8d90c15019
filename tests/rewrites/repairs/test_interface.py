import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.graph import Builder, Quantization, Tensor
from edgetpu_pipeline.records.preprocessing import Preprocessing
from edgetpu_pipeline.rewrites.input.pixels import take_pixels, with_unit_input
from edgetpu_pipeline.rewrites.repairs.io_types import with_io_types
from tests.helpers.integer_graphs import int8, kinds, lsb_between, random_bytes, real, run, run_old, weights

seeds = st.integers(0, 10_000)
types = st.sampled_from(["uint8", "int8"])
IMAGE = (1, 16, 16, 3)
IMAGENET = {"mean": (123.7, 116.3, 103.5), "std": (58.4, 57.1, 57.4)}


def two_layers():
    """Its first output is also read inside."""
    x, net = int8("x", IMAGE, 0.02, -9), Builder()
    first = net.conv(x, weights((4, 3, 3, 3)), out=int8("first", (1, 16, 16, 4), 0.04, 11))
    return net.graph([x], [first, net.conv(first, weights((2, 1, 1, 4)), out=int8("second", (1, 16, 16, 2), 0.03))])


@given(seeds, types, types)
def test_io_types_change_no_value(seed, input_type, output_type):
    graph = two_layers()
    changed = with_io_types(graph, input_type, output_type)
    assert [(x.name, x.dtype) for x in changed.inputs] == [("x", input_type)]
    assert [(y.name, y.dtype) for y in changed.outputs] == [("first", output_type), ("second", output_type)]
    feed = random_bytes(changed, seed)
    expected = real(graph, run_old(graph, [graph.inputs[0].stored(changed.inputs[0].real(feed[0]))]))
    np.testing.assert_equal(real(changed, run_old(changed, feed)), expected)


def test_conversions_do_not_pile_up():
    graph = two_layers()
    there = with_io_types(graph, "uint8", "uint8")
    assert with_io_types(there, "uint8", "uint8").operators == there.operators
    assert kinds(with_io_types(there, "int8", "int8")).count("QUANTIZE") <= 1


def copying(qparams, dtype="int8", shape=IMAGE):
    """A model whose output shows what its first layer would see."""
    x, net = Tensor("x", shape, dtype, qparams), Builder()
    return net.graph([x], [net.reshape(x, (1, x.size))])


def spec(shape=IMAGE, declared=True, **keys):
    image = Preprocessing(height=16, width=16, channels=3 if len(shape) == 4 else 1, **keys)
    return InputSpec("x", shape, image, declared=declared)


@pytest.mark.parametrize(
    ("span", "image"),
    [
        ((-2.12, 2.64), spec(**IMAGENET)),
        ((-124, 152), spec(mean=(103.9, 116.8, 123.7), bgr=True)),
        ((0, 0.8), spec(std=(255,))),
        ((-0.43, 2.83), spec((1, 16, 16), mean=(33.3,), std=(70.0,))),
    ],
)
@given(seed=seeds, dtype=types)
def test_the_model_sees_normalized_pixels(span, image, seed, dtype):
    graph = copying(Quantization.covering(*span, dtype), dtype, image.shape)
    result = take_pixels(graph, [image])
    assert result.applied and not result.notices and result.graph.inputs[0].name == "x"
    pixels = np.random.default_rng(seed).integers(0, 256, image.shape, np.uint8)
    (seen,) = run_old(with_io_types(result.graph, "uint8", dtype), [pixels])
    assert lsb_between(seen.reshape(image.shape), graph.inputs[0].stored(image.normalized(pixels))) <= 1


def test_the_usual_qparams_for_minus_one_to_one_need_nothing():
    graph = copying(Quantization.of(1 / 128, 128), "uint8")
    result = take_pixels(graph, [spec(mean=(127.5,), std=(127.5,))])
    assert result.graph is graph and not result.notices


def test_a_range_that_contradicts_the_preprocessing_is_named():
    (notice,) = take_pixels(copying(Quantization.of(0.0187, -14)), [spec(std=(255,))]).notices
    assert "contradicts" in notice.message and "ImageNet" in notice.message and "--requantize" in notice.remedy


def test_an_odd_range_with_no_stated_preprocessing_is_questioned():
    graph = copying(Quantization.of(0.0187, -14))
    result = take_pixels(graph, [spec(declared=False, mean=(114,), std=(1 / 0.0187,))])
    assert result.graph is graph and [notice.code for notice in result.notices] == ["input-range-unusual"]


@given(seeds, st.floats(0.001, 1), st.integers(-128, 127))
def test_a_unit_scale_changes_no_byte(seed, scale, zero_point):
    graph = copying(Quantization.of(scale, zero_point))
    relabelled, feed = with_unit_input(graph), random_bytes(graph, seed)
    assert relabelled.inputs[0].quantization == Quantization.of(1 / 255, -128)
    np.testing.assert_equal(run_old(relabelled, feed), run(graph, feed))
