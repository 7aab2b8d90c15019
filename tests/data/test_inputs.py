import numpy as np
import pytest

from edgetpu_pipeline.data.feeds import Feeds, ModelInputs, feed
from edgetpu_pipeline.data.inputs import describe_inputs
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Quantization, Tensor
from tests.helpers.datasets import codes, noise, opened, recipe_of, shaped_model, write_images

PIXELS = noise(0, (1, 8, 8, 3))


def spec_of(inputs=(1, 8, 8, 3), **keys):
    return describe_inputs(recipe_of(**keys), shaped_model(inputs))[0]


def test_the_mean_goes_by_the_sources_channel_order():
    values = spec_of(preprocess__preset="caffe").normalized(PIXELS)
    np.testing.assert_allclose(values[..., 0], PIXELS[..., 2] - 103.939, atol=1e-4)


def test_a_stated_key_overrides_the_preset():
    image = spec_of(preprocess__preset="yolo", preprocess__resize="crop").image
    assert (image.resize, image.std) == ("crop", (255,))


def test_a_channels_first_input_is_built_nhwc_and_fed_either_way():
    spec = spec_of((1, 3, 8, 8), preprocess__std=2)
    samples = [Sample("a", (PIXELS,))]
    assert spec.shape == (1, 8, 8, 3)
    np.testing.assert_array_equal(Feeds(samples, ModelInputs.unquantized([spec]))[0][0], PIXELS / 2)
    np.testing.assert_array_equal(
        Feeds(samples, ModelInputs.unquantized([spec], source_layout=True))[0][0], PIXELS.transpose(0, 3, 1, 2) / 2
    )


@pytest.mark.parametrize(("dtype", "zero_point"), [("uint8", 114), ("int8", -14)])
def test_a_quantized_sources_bytes_are_pixels_unless_stated(dtype, zero_point):
    tensor = Tensor("x", (1, 8, 8, 3), dtype, Quantization.of(0.0187, zero_point))
    sample, spec = Sample("a", (PIXELS,)), spec_of({"x": tensor})
    expected = PIXELS.astype(int) + np.iinfo(dtype).min
    np.testing.assert_array_equal(feed(sample, ModelInputs([spec], [tensor]))[0], expected)
    np.testing.assert_array_equal(feed(sample, ModelInputs([spec], [tensor], takes_pixels=True))[0], expected)
    stated = spec_of({"x": tensor}, preprocess__std=255)
    np.testing.assert_allclose(tensor.real(feed(sample, ModelInputs([stated], [tensor]))[0]), PIXELS / 255, atol=0.01)


def test_each_input_may_have_its_own_preprocessing():
    model = shaped_model({"left": (1, 8, 8, 3), "depth": (1, 8, 8, 1), "motion": (1, 10, 6)})
    recipe = recipe_of(preprocess__std=255, preprocess__inputs={"depth": {"std": 2}})
    left, depth, motion = describe_inputs(recipe, model)
    assert (left.image.std, depth.image.std, motion.image) == ((255,), (2,), None)


@pytest.mark.parametrize(
    ("shape", "keys"), [((1, 8, 8), {}), ((1, 8, 8, 1), {}), ((1, 64), {"preprocess__size": 8}), ((4, 8, 8, 1), {})]
)
def test_grey_models_take_colour_files(tmp_path, shape, keys):
    dataset = opened(tmp_path, shaped_model(shape), eval=write_images(tmp_path / "set", 1), **keys)
    (array,) = dataset.evaluation[0].arrays
    assert (array.shape, array.dtype) == (shape, np.uint8)
    np.testing.assert_allclose(array.reshape(-1, 8, 8)[-1], noise(0) @ [0.299, 0.587, 0.114], atol=1)


@pytest.mark.parametrize(
    ("shape", "keys", "message"),
    [
        ((1, 8, 8, 3), {"preprocess__mean": "127,5"}, "has 2 values"),
        ((1, 8, 8, 1), {"preprocess__bgr": True}, "is grey"),
        ((1, 8, 8, 3), {"preprocess__size": 16}, "is 8 high"),
        ((1, 8, 8, 3), {"preprocess__inputs": {"other": {}}}, "names no input"),
        ((1, 20), {"preprocess__std": 255}, "no input is an image"),
    ],
)
def test_preprocessing_that_cannot_apply_is_refused(tmp_path, shape, keys, message):
    with pytest.raises(InputError, match=message):
        opened(tmp_path, shaped_model(shape), **keys)


def test_an_unstated_normalization_is_pointed_out(tmp_path):
    assert "normalization_assumed" in codes(opened(tmp_path).notices)
    assert not opened(tmp_path, preprocess__preset="raw").notices
