"""The accuracy that a default build must keep on real models that stock quantization damages."""

import pytest

from edgetpu_pipeline.build import build_edgetpu
from edgetpu_pipeline.recipe import Recipe
from tests.helpers.requirements import shared

pytestmark = [pytest.mark.slow, pytest.mark.full_size]


def accuracy_of(model, data, mean, std, out):
    keys = {
        "model": shared(f"models/{model}_float.tflite"),
        "data.calibration": shared(f"data/{data}/calibration"),
        "data.evaluation": shared(f"data/{data}/evaluation"),
        "preprocess.mean": mean,
        "preprocess.std": std,
        "output.folder": out,
    }
    report = build_edgetpu(Recipe.from_keys(keys))
    assert [attempt.rung for attempt in report.quantization.attempts] == ["our quantizer"]
    return report.accuracy


def test_the_selfie_segmenter_keeps_its_masks(tmp_path):
    accuracy = accuracy_of("selfie", "people", 0, 255, tmp_path)

    assert accuracy.metrics[0].drop.value < 1
    assert accuracy.outputs[0].sqnr.value >= 19.5  # Stock quantization gives about 11.


def test_a_narrow_mobilenet_keeps_its_answers(tmp_path):
    accuracy = accuracy_of("mobilenet_v1_025", "imagenet", 127.5, 127.5, tmp_path)

    assert accuracy.outputs[0].agreement.value >= 90  # Stock quantization gives about 77.


def test_efficientnet_keeps_its_logits(tmp_path):
    accuracy = accuracy_of("efficientnet_lite0", "imagenet", 127, 128, tmp_path)

    assert accuracy.outputs[0].sqnr.value >= 23.5  # Stock quantization gives about 19.
