"""A MobileNetV2-UNet for qnnpack, with its ConvTranspose2d layers in float, and with scales that ruin it."""

import pytest

from edgetpu_pipeline import Recipe, build_edgetpu
from edgetpu_pipeline.commands.diagnose import diagnose
from tests.helpers.sources import run_maker

pytestmark = pytest.mark.slow

RECIPE = """
model = "{name}.onnx"
data = {{ calibration = "calibration/images", evaluation = "evaluation/images" }}
preprocess = {{ mean = 116.3, std = 57.1 }}
quantize = {{ effort = "fast", requantize = {requantize} }}
"""


@pytest.fixture(scope="module")
def folder():
    return run_maker("tests.helpers.make_unet")


@pytest.fixture
def recipe(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(name, requantize=False):
        path = folder / f"{name}_{requantize}.toml"
        path.write_text(RECIPE.format(name=name, requantize=str(requantize).lower()))
        return Recipe.load(path)

    return load


def iou(report):
    return report.accuracy.metrics[0].built.value


def failed(report):
    return [gate.name for gate in report.gates if gate.status == "failed"]


def findings(diagnosis):
    return {notice.code: notice for notice in diagnosis.findings}


def test_it_comes_out_full_integer_and_wholly_mapped(recipe):
    report = build_edgetpu(recipe("sound"))
    assert report.passed and iou(report) > 85 and not report.files_of("tail")
    assert {"source-scales", "rounded-weights", "calibrated-island"} <= {rewrite.name for rewrite in report.rewrites}
    assert {op.runs_on for op in report.mapping.operators} == {"edgetpu"}
    assert "TRANSPOSE" not in [op.kind for op in report.mapping.operators]


def test_ranges_from_a_stray_sample_fail_the_build_are_named_and_are_mended_by_requantizing(recipe):
    report = build_edgetpu(recipe("stray_sample"))
    assert iou(report) == 0 and "collapse" in failed(report)

    found = findings(diagnose(recipe("stray_sample")))
    assert "The signal is lost at" in found["collapse"].message and "stem" in found["collapse"].message
    assert "--requantize" in found["collapse"].remedy and "few_levels" in found

    report = build_edgetpu(recipe("stray_sample", requantize=True))
    assert report.passed and iou(report) > 85


def test_outlier_channels_fail_the_build_are_named_and_are_mended_by_the_float_source(recipe, folder):
    report = build_edgetpu(recipe("outliers"))
    assert iou(report) == 0 and "collapse" in failed(report)

    starved = findings(diagnose(recipe("outliers")))["starved_weights"]
    assert all(f"{block}.depthwise" in starved.message for block in ("first", "down", "merge"))
    against_float = findings(diagnose(recipe("outliers_float"), folder / "outliers.onnx"))
    assert {"collapse", "starved_weights", "outlier_channel"} <= against_float.keys()

    report = build_edgetpu(recipe("outliers_float"))
    assert report.passed and iou(report) > 85
