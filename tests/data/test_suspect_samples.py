"""Settings and samples that would spoil a build without a sign."""

import numpy as np
import pytest
from PIL import Image

from edgetpu_pipeline import InputError, Recipe
from edgetpu_pipeline.data.audit import audit
from edgetpu_pipeline.data.presets import stated_keys
from tests.helpers.datasets import codes, opened, shaped_model, write_text


@pytest.mark.parametrize(
    ("mean", "std", "right"),
    [
        ("0.485,0.456,0.406", "0.229,0.224,0.225", "--mean 123.675,116.28,103.53 --std 58.395,57.12,57.375"),
        ("0.5", "0.5", "--mean 127.5 --std 127.5"),
        ("0.5", None, "--mean 127.5 --std 255"),
        ("0.5", "1", "--mean 127.5 --std 255"),
        ("0.5", "127.5", "--mean 127.5 --std 127.5"),
        ("123", "0.2", "--mean 123 --std 51"),
        ("127.5", "0.0078125", "--mean 127.5 --std 128"),
    ],
)
def test_a_mean_or_std_on_another_scale_is_refused_with_the_right_values(tmp_path, mean, std, right):
    with pytest.raises(InputError) as refusal:
        opened(tmp_path, preprocess__mean=mean, preprocess__std=std)
    assert f"Pass {right} instead" in refusal.value.remedy


def test_the_raw_preset_confirms_a_small_std(tmp_path):
    assert opened(tmp_path, preprocess__preset="raw", preprocess__std=0.5).inputs[0].image.std == (0.5,)


def test_the_preset_flag_replaces_a_recipes_normalization(tmp_path):
    file = write_text(
        tmp_path / "recipe.toml", 'model = "a"\n[preprocess]\nmean = 9\nstd = 9\nbgr = true\nresize = "crop"'
    )
    stated = stated_keys(Recipe.load(file, {"preprocess.preset": "unit"}).preprocess)
    assert stated == {"mean": (0,), "std": (255,), "resize": "crop"}


@pytest.mark.parametrize(("mean", "warns"), [("100", True), ("127.5,127.5,127.5", False)])
def test_a_preset_that_loses_to_another_key_says_so(tmp_path, mean, warns):
    notices = opened(tmp_path, preprocess__preset="mobilenet", preprocess__mean=mean).notices
    assert ("preset_overridden" in codes(notices)) == warns


def scenes(seed):
    random = np.random.default_rng(seed)
    return (random.uniform(0, 255, (40, 4, 4, 3)) * random.uniform(0.7, 1, (40, 1, 1, 1))).repeat(2, 1).repeat(2, 2)


def audited(tmp_path, calibration, evaluation, model=None):
    np.save(tmp_path / "calibration.npy", calibration)
    np.save(tmp_path / "val.npy", evaluation)
    dataset = opened(tmp_path, model, data=tmp_path / "calibration.npy", eval=tmp_path / "val.npy")
    return {notice.code: notice.message for notice in audit(dataset)}


@pytest.mark.parametrize(
    ("change", "word", "dark"),
    [
        (lambda pixels: pixels, None, False),
        (lambda pixels: pixels / 3, "darker", False),
        (lambda pixels: pixels / 8, "darker", True),
        (lambda pixels: pixels / 4 + 80, "flatter", False),
        (lambda pixels: pixels[..., :1].repeat(3, 3), "greyer", False),
    ],
)
def test_calibration_images_that_are_unlike_the_evaluation_set_are_named(tmp_path, change, word, dark):
    said = audited(tmp_path, change(scenes(0)).astype(np.uint8), scenes(1).astype(np.uint8))
    assert ("dark_samples" in said) == dark
    if word:
        assert f"They are {word}" in said["calibration_unlike_evaluation"]
        assert "calibration.npy[0]" in said["calibration_unlike_evaluation"]
    else:
        assert "calibration_unlike_evaluation" not in said


@pytest.mark.parametrize("channels", [1, 3])
def test_grey_samples_alone_cannot_speak_for_colour(tmp_path, channels):
    np.save(tmp_path / "all.npy", scenes(0)[..., :channels].repeat(3 // channels, 3).astype(np.uint8))
    assert ("grey_samples" in codes(audit(opened(tmp_path, data=tmp_path / "all.npy")))) == (channels == 1)


@pytest.mark.parametrize(
    ("resampling", "gain", "has_evaluation", "warns"),
    [
        (Image.Resampling.BILINEAR, 1, False, True),
        (Image.Resampling.BILINEAR, 1, True, False),
        (Image.Resampling.NEAREST, 1, False, False),
        (Image.Resampling.NEAREST, 0.05, False, False),
    ],
    ids=["blurred", "blurred, with --eval", "sharp", "sharp but dim"],
)
def test_blurred_samples_alone_cannot_speak_for_sharp_ones(tmp_path, resampling, gain, has_evaluation, warns):
    for seed, name in enumerate(("all.npy", "val.npy")):
        small = (scenes(seed)[:, ::2, ::2] * gain).astype(np.uint8)
        np.save(tmp_path / name, [Image.fromarray(each).resize((64, 64), resampling) for each in small])
    evaluation = {"eval": tmp_path / "val.npy"} if has_evaluation else {}
    dataset = opened(tmp_path, shaped_model((1, 64, 64, 3)), data=tmp_path / "all.npy", **evaluation)
    assert ("blurred_samples" in codes(audit(dataset))) == warns


def test_values_in_other_units_are_named(tmp_path):
    said = audited(tmp_path, scenes(0).reshape(40, -1) / 255, scenes(1).reshape(40, -1), shaped_model((1, 192)))
    assert "smaller in value" in said["calibration_unlike_evaluation"]
