"""Whole builds with no labels: a damaged one exits with 1, and a sound one with 0."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageFilter

from edgetpu_pipeline import Report
from edgetpu_pipeline.graph import Builder, Tensor, write_graph
from edgetpu_pipeline.records.base import figure_text
from tests.helpers.requirements import PROJECT, shared


def copy_at(brightness, source, target, count=100):
    target.mkdir()
    for path in sorted(source.glob("*.??g"))[:count]:
        Image.open(path).point(lambda value: int(value * brightness)).save(target / f"{path.stem}.bmp")
    return target


def built(cli, out, *flags):
    code, printed = cli("build-edgetpu", "--effort", "fast", "--out", out, *flags)
    report = Report.load(out)
    return code, " ".join(printed.split()), report, {gate.name: gate for gate in report.gates}


@pytest.fixture
def colours(cli, project):
    (project / "evaluation/labels.csv").unlink()
    return lambda *flags: built(cli, "out", "--model", "colours.tflite", "--preset", "mobilenet", *flags)


def test_a_sound_build_passes_on_an_estimate_and_says_what_it_rests_on(colours, project):
    code, printed, _, gates = colours("--data", "calibration")
    assert (code, gates["accuracy_drop"].status) == (0, "passed")
    assert "Estimated without labels, on 6 samples set aside from --data" in printed and "not verified" not in printed
    assert "Estimated drop in top-1" in (project / "out/report.html").read_text()


def test_dark_calibration_fails_with_or_without_other_samples(cli, colours, project):
    dark = copy_at(1 / 8, project / "calibration", project / "dark")
    code, printed, _, gates = colours("--data", dark)
    assert (code, gates["accuracy_drop"].status) == (1, "failed") and "pictures of full contrast are clipped" in printed
    assert colours("--data", dark, "--eval", copy_at(1 / 8, project / "evaluation", project / "night"))[0] == 0
    code, _, _, gates = colours("--data", dark, "--eval", "evaluation")
    assert code == 1 and gates["accuracy_drop"].figure.value > 5
    scoring = ("evaluate", "out/colours_quant.tflite", "--model", "colours.tflite", "--max-accuracy-drop")
    assert (cli(*scoring, 1)[0], cli(*scoring, 100)[0]) == (1, 0)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda photo: photo.convert("L"), "are grey"),
        (lambda photo: photo.filter(ImageFilter.BoxBlur(8)), "are blurred"),
    ],
    ids=["grey", "blurred"],
)
def test_spoiled_samples_alone_do_not_verify_a_build(cli, project, spoil, cause):
    build, image, random = Builder(), Tensor("image", (1, 48, 48, 3)), np.random.default_rng(0)
    features = build.conv(image, random.normal(size=(4, 3, 3, 3)))
    (project / "filter.tflite").write_bytes(write_graph(build.graph([image], [features])))
    blocks = random.choice(np.uint8([0, 255]), (40, 2, 2, 1)) ^ random.integers(0, 40, (40, 2, 2, 3), np.uint8)
    sharp = [Image.fromarray(each.repeat(24, 0).repeat(24, 1)) for each in blocks]
    np.save("sharp.npy", sharp)
    np.save("spoiled.npy", spoiled := [spoil(photo).convert("RGB") for photo in sharp])
    np.save("more.npy", np.flip(spoiled, 1))
    flags = ("--model", "filter.tflite", "--preset", "unit", "--data")

    code, printed, _, gates = built(cli, "out", *flags, "spoiled.npy")
    assert (code, gates["accuracy_drop"].status) == (0, "not_checked")
    assert cause in gates["accuracy_drop"].message and "Its accuracy was not verified." in printed
    for samples in (["sharp.npy"], ["spoiled.npy", "--eval", "more.npy"]):
        assert built(cli, "out", *flags, *samples)[3]["accuracy_drop"].status == "passed"


def test_without_samples_the_headline_says_that_accuracy_was_not_verified(cli, colours):
    colours("--data", "calibration")
    shutil.copy("out/colours_quant.tflite", "int8.tflite")
    code, printed, _, _ = built(cli, "again", "--model", "int8.tflite")
    assert code == 0 and "int8: Passed its gates, but not compiled yet. Its accuracy was not verified." in printed


def test_the_summary_counts_the_tails_operators_and_work(cli, project):
    build, image, best = Builder(), Tensor("image", (1, 16, 16, 3)), Tensor("best", (1, 16, 16), "int32")
    scores = build.conv(image, np.eye(3).reshape(3, 1, 1, 3), np.zeros(3))
    build.append("ARG_MAX", [scores, build.constant(3, "int32")], [best], output_type=2)
    (project / "mask.tflite").write_bytes(write_graph(build.graph([image], [best])))
    code, printed, report, _ = built(cli, "out", "--model", "mask.tflite", "--preset", "unit", "--data", "calibration")
    tail = report.cost.tail
    assert code == 0 and tail.operators == 2 and 1 < tail.share.value < 50
    assert f"It has 2 operators, and {figure_text(tail.share)} of the predicted work" in printed


@pytest.mark.full_size
@pytest.mark.parametrize(("brightness", "exit_code"), [(1, 0), (1 / 3, 1), (1 / 8, 1)])
def test_mobilenet_on_20_photos_that_are_set_aside(cli, tmp_path, brightness, exit_code):
    photos = copy_at(brightness, shared("data/imagenet/calibration"), tmp_path / "photos")
    flags = ("--model", shared("models/mobilenet_v1_025_float.tflite"), "--preset", "mobilenet", "--data", photos)
    code, _, report, gates = built(cli, tmp_path / "out", *flags)
    assert (code, report.accuracy.samples) == (exit_code, 20)
    assert gates["accuracy_drop"].figure.value > 15 if exit_code else gates["accuracy_drop"].status == "passed"


@pytest.mark.full_size
def test_mobilenet_calibrated_on_clothes_fails_on_photos(cli, tmp_path):
    clothes = PROJECT / "representative_data/fashion_mnist/calibration"
    (tmp_path / "recipe.toml").write_text("[data]\nmax_calibration_samples = 40\nmax_evaluation_samples = 20\n")
    data = ("--recipe", tmp_path, "--data", clothes, "--eval", shared("data/imagenet/calibration"))
    model = ("--model", shared("models/mobilenet_v1_025_float.tflite"), "--preset", "mobilenet")
    code, _, _, gates = built(cli, tmp_path / "out", *model, *data)
    assert code == 1 and gates["accuracy_drop"].figure.value > 5


@pytest.mark.full_size
def test_fastestdet_with_the_wrong_std_fails_as_a_broken_source(cli, tmp_path):
    (tmp_path / "recipe.toml").write_text("[data]\nmax_calibration_samples = 4\nmax_evaluation_samples = 12\n")
    data = ("--data", shared("data/coco/calibration"), "--eval", shared("data/coco/evaluation"))
    flags = ("--recipe", tmp_path, "--model", shared("models/fastestdet_float.tflite"), "--bgr", "--std", 1, *data)
    code, _, _, gates = built(cli, tmp_path / "out", *flags)
    assert code == 1 and "(pixel - 0) / 1" in gates["source_accuracy"].message
