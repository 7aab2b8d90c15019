"""Models that map, and give wrong answers once they are quantized or fed as their users did."""

import shutil
from itertools import takewhile

import numpy as np
import pytest
from PIL import Image

from edgetpu_pipeline import Recipe, build_edgetpu
from edgetpu_pipeline.commands.diagnose import diagnose
from edgetpu_pipeline.graph import Builder, Tensor, load_graph, write_graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.support import progress
from tests.helpers import detectors, fake_compiler
from tests.helpers.datasets import noise, write_image, write_text
from tests.helpers.small_project import write_labels
from tests.whole.field.outcomes import assert_maps, built_file, notices

CELLS = 80  # Along each side of a 640-pixel picture.


def build_project(**keys):
    return build_edgetpu(Recipe.load(".", {key.replace("__", "."): value for key, value in keys.items()}))


@pytest.mark.slow
def test_every_score_is_0_or_above_1(models, build):
    feed = np.load(models / "boxes_beside_scores.npy")[:1]
    stock = load_graph(models / "boxes_beside_scores.tflite")
    (crushed,) = Interpreter(stock)([stock.inputs[0].stored(feed)])
    assert len(np.unique(crushed[..., 4:])) <= 2

    report = build(models / "boxes_beside_scores.tflite")
    assert_maps(report)
    body, tail = (load_graph(built_file(report, role)) for role in ("quantized", "tail"))
    (answer,) = Interpreter(tail)(Interpreter(body)([body.inputs[0].stored(feed)]))
    assert len(np.unique(answer[..., 4:])) > 50 and answer[..., 4:].max() <= 1


def small_box_detector():
    """Each bright cell is an object, whose sides lie sigmoid(3 * brightness) cells from its centre."""
    net, image = Builder("head"), Tensor("image", (1, 8 * CELLS, 8 * CELLS, 1))
    brightness = net.pool("AVERAGE_POOL_2D", image, (8, 8), (8, 8))
    slopes, levels = np.tile(3 * np.eye(16)[1], 4), np.tile([0, 0, *[-12] * 14], 4)
    bins = net.reshape(net.conv(brightness, slopes.reshape(64, 1, 1, 1), levels), (1, CELLS**2, 4, 16))
    sides = net.conv(net.unary("SOFTMAX", bins, beta=1.0), np.arange(16).reshape(1, 1, 1, 16))
    sides = net.reshape(sides, (1, CELLS**2, 4))
    centres = np.indices((CELLS, CELLS))[::-1].reshape(2, -1).T[None] + 0.5
    low, high = (
        net.binary("SUB", centres, net.slice(sides, 2, 0, 2)),
        net.binary("ADD", net.slice(sides, 2, 2, 4), centres),
    )
    middles, sizes = net.binary("MUL", net.binary("ADD", low, high), 0.5 / CELLS), net.binary("SUB", high, low)
    scores = net.unary("LOGISTIC", net.conv(brightness, np.full((1, 1, 1, 1), 40), [-8]))
    parts = [middles, net.binary("MUL", sizes, 1 / CELLS), net.reshape(scores, (1, CELLS**2, 1))]
    return net.graph([image], [net.transpose(net.concat(parts, 2), (0, 2, 1), Tensor("boxes", (1, 5, CELLS**2)))])


def write_small_objects(folder, count, seed):
    random = np.random.default_rng(seed)
    for index in range(count):
        cells, rows = np.zeros((CELLS, CELLS), np.uint8), []
        for row, column in zip(range(2, CELLS, 8), random.integers(2, CELLS - 2, CELLS // 8), strict=True):
            cells[row, column] = random.integers(80, 256)
            side = 2 / (1 + np.exp(-3 * float(cells[row, column]) / 255)) / CELLS
            rows.append(f"0 {(column + 0.5) / CELLS} {(row + 0.5) / CELLS} {side} {side}\n")
        write_image(folder / "images" / f"{index}.png", cells.repeat(8, axis=0).repeat(8, axis=1))
        write_text(folder / "labels" / f"{index}.txt", "".join(rows))
    return folder


@pytest.mark.parametrize("tail", ["split", "none"])
def test_small_boxes_lose_their_map_when_decoded_in_8_bits(build, tmp_path, tail):
    (tmp_path / "detector.tflite").write_bytes(write_graph(small_box_detector()))
    report = build(
        tmp_path / "detector.tflite",
        data__calibration=write_small_objects(tmp_path / "train", 4, seed=0),
        data__evaluation=write_small_objects(tmp_path / "val", 3, seed=1),
        preprocess__preset="unit",
        output__tail=tail,
    )
    small = next(metric for metric in report.accuracy.metrics if metric.name == "mAP50-95 small")
    gate = next(gate for gate in report.gates if gate.name == "accuracy_drop")
    assert small.reference.value > 99 and gate.message.startswith("mAP50-95 goes from")
    if tail == "split":
        assert report.passed and small.built.value > 99
    else:
        assert gate.status == "failed" and small.built.value < 80


@pytest.mark.slow
def test_a_swish_classifier_collapses(models, build):
    report = build(models / "swish.tflite", quantize__effort="default")
    assert_maps(report)
    stock = diagnose(Recipe.model_validate(report.recipe), models / "swish_stock.tflite")
    assert report.accuracy.outputs[0].sqnr.value > stock.accuracy.outputs[0].sqnr.value + 6
    outlier = next(finding for finding in stock.findings if finding.code == "outlier_channel")
    assert "net/wide" in outlier.message and "outlier channel 3" in outlier.message and outlier.remedy


def test_raw_pixels_are_fed_to_a_model_trained_with_a_mean_and_std(project):
    mean, std = np.array([123.7, 116.3, 103.5]), np.array([58.4, 57.1, 57.4])
    report = build_project(preprocess__mean=mean.tolist(), preprocess__std=std.tolist())
    source, built = load_graph(project / "colours.tflite"), load_graph(project / "build/colours/colours_quant.tflite")
    pixels = np.asarray(Image.open("evaluation/001.png"))[None]
    (wanted,), (given,) = Interpreter(source)([np.float32((pixels - mean) / std)]), Interpreter(built)([pixels])
    assert report.passed and np.abs(built.outputs[0].real(given) - wanted).max() < 0.02


@pytest.mark.parametrize("keys", [{"preprocess__bgr": True}, {"preprocess__mean": 250, "preprocess__std": 1}])
def test_the_float_model_scores_low_since_it_is_fed_wrongly(project, keys):
    assert "source_scores_low" not in notices(build_project())
    assert "run `diagnose`: it tries other means and stds, BGR" in notices(build_project(**keys))["source_scores_low"]


def test_the_float_model_scores_low_since_its_labels_are_shifted(project):
    write_labels(project / "evaluation", [(f"{n:03}.png", n % 3 + 1) for n in range(30) if n % 3 < 2])
    assert "--label-offset=-1" in notices(build_project())["label_offset_suspected"]


def copies(path, index):
    shutil.copy("calibration/000.png", path)


def random_noise(path, index):
    write_image(path, noise(index, (16, 16, 3)))


def red_ones(path, index):
    write_image(path, np.roll(Image.open(f"calibration/{index % 10 * 3:03}.png"), index // 10, axis=0))


def from_the_evaluation_set(path, index):
    shutil.copy(f"evaluation/{index:03}.png", path)


@pytest.mark.parametrize(
    ("write", "code", "words"),
    [
        (copies, "duplicate_samples", "29 of 30 calibration samples are duplicates"),
        (random_noise, "noise_samples", "30 of 30 calibration images are random noise"),
        (red_ones, "one_class_samples", "30 of 30 calibration samples for one class, 0"),
        (from_the_evaluation_set, "evaluation_overlap", "30 of 30 evaluation samples also calibrate"),
    ],
)
def test_accuracy_falls_though_many_images_calibrate(project, write, code, words):
    (project / "many").mkdir()
    for index in range(30):
        write(project / "many" / f"{index}.png", index)
    steps = []
    with progress.listening(steps.append):
        report = build_project(data__calibration=project / "many")
    assert words in notices(report)[code]
    before = takewhile(lambda step: not step.activity.startswith("Rewriting"), steps)
    assert any(step.is_warning and words in step.activity for step in before)


def test_real_samples_raise_none_of_those_doubts(project):
    assert [notice.code for notice in build_project().notices if notice.code.endswith("_samples")] == ["few_samples"]


@pytest.mark.slow
def test_inputs_and_outputs_come_back_in_another_order(models, build, tmp_path):
    random = np.random.default_rng(0)
    a, z = random.uniform(0, 100, (40, 8)).astype(np.float32), random.uniform(0, 1, (40, 8)).astype(np.float32)
    np.savez(tmp_path / "samples.npz", a=a, z=z)
    compiler = fake_compiler.install(tmp_path / "bin", "swapped_outputs")
    report = build(models / "two_inputs", data__calibration=tmp_path / "samples.npz", compiler__path=compiler)
    model, compiled = (load_graph(built_file(report, role)) for role in ("quantized", "compiled"))
    assert [x.name for x in model.inputs] == ["z", "a"] and model.inputs[0].quantization.scale < 0.005
    answers = Interpreter(model)([x.stored(values[:1]) for x, values in zip(model.inputs, (z, a), strict=True)])
    for y, answer, wanted in zip(model.outputs, answers, (z - a, z + a), strict=True):
        np.testing.assert_allclose(y.real(answer), wanted[:1], atol=0.6)
    assert [y.name for y in compiled.outputs] == [y.name for y in model.outputs]
    assert "compiled_order_restored" in notices(report)


@pytest.mark.parametrize("tensorflow", [1, 2])
def test_an_ssd_works_with_pycoral_and_crashes_frigate(build, tmp_path, tensorflow):
    (tmp_path / "ssd.tflite").write_bytes(write_graph(detectors.ssd(tensorflow)))
    np.save(tmp_path / "ssd.npy", np.concatenate(detectors.pictures(8)))
    report = build(tmp_path / "ssd.tflite", output__consumer="frigate")
    assert report.passed and all(op.expected_on_cpu for op in report.mapping.operators if op.runs_on == "cpu")
    model = load_graph(built_file(report))
    assert model.outputs == model.operators[-1].outputs, "boxes, classes, scores and count, as the operator gives them"
