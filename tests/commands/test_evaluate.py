import json
import shutil

import numpy as np
import pytest

from edgetpu_pipeline.build import build_edgetpu
from edgetpu_pipeline.commands.evaluate import score_file
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Builder, Quantization, Tensor, write_graph
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.tasks.collection import namespace
from edgetpu_pipeline.tasks.program import PipelineProgram
from tests.helpers.datasets import noise, write_image
from tests.helpers.requirements import shared

COLOURS = ("red", "green", "blue")
# Green is bright in every picture, so only the right normalization tells the classes apart.
NORMALIZATION = {"preprocess.mean": "0,150,0", "preprocess.std": 100}


def colour_classifier(quantized=False):
    builder, grid = Builder(), Quantization.of(0.02, 0) if quantized else None
    x = Tensor("x", (1, 8, 8, 3), "int8" if quantized else "float32", grid)
    mixed = x if quantized else builder.conv(x, np.eye(3).reshape(3, 1, 1, 3))
    return builder.graph([x], [builder.reduce("MEAN", mixed, (1, 2), keep_dims=False)])


def saved(graph, path):
    path.write_bytes(write_graph(graph))
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scoring")
    for seed in range(30):
        pixels = noise(seed) // 16 + np.uint8([0, 150, 0]) + np.eye(3, dtype=np.uint8)[seed % 3] * 80
        write_image(folder / "set" / COLOURS[seed % 3] / f"{seed}.png", pixels)
    (folder / "set/classes.txt").write_text("\n".join(COLOURS))
    saved(colour_classifier(), folder / "float.tflite")
    saved(colour_classifier(quantized=True), folder / "foreign.tflite")
    return folder


def top_1(score):
    return round(score.accuracy.metrics[0].built.value, 1)


def run(*arguments):
    try:
        PipelineProgram(namespace=namespace).run(["edgetpu-pipeline", "evaluate", *map(str, arguments)])
    except SystemExit as stop:
        return stop.code
    return 0


@pytest.mark.parametrize("name", ["float.tflite", "foreign.tflite"])
def test_anothers_file_is_fed_normalized_values(folder, name):
    score = score_file(folder / name, None, {"data.calibration": folder / "set", **NORMALIZATION})
    assert (score.fed, score.accuracy.samples, top_1(score)) == ("normalized", 30, 100)
    assert ("own scale and zero point" in score.explanation) == score.quantized == (name == "foreign.tflite")


def test_with_no_normalization_its_bytes_are_the_pixels_and_it_says_so(folder):
    score = score_file(folder / "foreign.tflite", None, {"data.evaluation": folder / "set"})
    assert top_1(score) == 33.3
    assert "its bytes are the pixels" in score.explanation


def test_our_own_file_takes_raw_pixels_wherever_it_lies(folder, tmp_path):
    keys = {"model": folder / "float.tflite", "data.calibration": folder / "set", **NORMALIZATION}
    report = build_edgetpu(Recipe.from_keys(keys | {"output.folder": tmp_path / "out", "quantize.effort": "fast"}))
    file = tmp_path / "out/float_quant.tflite"
    assert score_file(file, None, keys).accuracy.outputs == report.accuracy.outputs
    assert score_file(file, None, {}).accuracy.samples == report.accuracy.samples
    moved = score_file(
        shutil.copy(file, tmp_path / "a.tflite"), None, {"data.evaluation": folder / "set", **NORMALIZATION}
    )
    assert (moved.fed, top_1(moved)) == ("pixels", 100)


def test_the_tail_beside_a_file_is_run(folder, tmp_path):
    body, builder = colour_classifier(quantized=True), Builder()
    real = builder.unary("DEQUANTIZE", body.outputs[0], Tensor("real", (1, 3)))
    saved(builder.graph(body.outputs, [builder.binary("MUL", real, [1.0, 1.0, -1.0])]), tmp_path / "m_tail.tflite")
    score = score_file(
        saved(body, tmp_path / "m_quant.tflite"), None, {"data.evaluation": folder / "set", **NORMALIZATION}
    )
    assert (score.tail, top_1(score)) == (str(tmp_path / "m_tail.tflite"), 66.7)


def test_outputs_are_matched_with_the_sources_by_name(folder, tmp_path):
    builder, x = Builder(), Tensor("x", (1, 8, 8, 3))
    outputs = [builder.reduce(kind, x, (1, 2), keep_dims=False) for kind in ("MEAN", "REDUCE_MAX")]
    keys = {"model": saved(builder.graph([x], outputs), tmp_path / "a.tflite"), "data.evaluation": folder / "set"}
    score = score_file(saved(builder.graph([x], outputs[::-1]), tmp_path / "b.tflite"), None, keys)
    assert [output.sqnr.value for output in score.accuracy.outputs] == [100, 100]
    with pytest.raises(InputError, match="outputs of float"):
        score_file(folder / "float.tflite", None, keys)


def test_a_compiled_file_points_to_benchmark(folder, tmp_path):
    model = colour_classifier(quantized=True)
    wrapped = model.but(operators=(model.operators[0].but(kind="CUSTOM", custom_code="edgetpu-custom-op", options={}),))
    with pytest.raises(InputError, match="benchmark"):
        score_file(saved(wrapped, tmp_path / "m_edgetpu.tflite"), None, {"data.evaluation": folder / "set"})


def test_there_has_to_be_something_to_compare_with(folder):
    with pytest.raises(InputError, match="no source to compare"):
        score_file(folder / "float.tflite", None, {"data.evaluation": folder / "set/red"})


def test_the_task_prints_and_fails_only_when_given_a_limit(folder, capsys):
    common = (folder / "foreign.tflite", "--eval", folder / "set", "--mean", "0,150,0", "--std", "100")
    assert run(*common, "--json") == 0
    assert json.loads(capsys.readouterr().out)["accuracy"]["metrics"][0]["built"]["value"] == 100
    misfed = (*common, "--model", folder / "float.tflite", "--feed", "pixels")
    assert (run(*misfed), run(*misfed, "--max-accuracy-drop", "2")) == (0, 1)
    assert "top-1 goes from 100.0 to 33.3" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "data", "preset", "expected"),
    [
        ("mobilenet_v1_025", "imagenet", "mobilenet", 47.6),
        ("selfie", "people", "unit", 77.4),
        ("yolov8n_320", "coco", "yolo", 34.2),
    ],
)
def test_real_models_score_what_was_measured_independently(model, data, preset, expected):
    keys = {"data.evaluation": shared(f"data/{data}/evaluation"), "preprocess.preset": preset}
    score = score_file(shared(f"models/{model}_float.tflite"), None, keys)
    assert score.accuracy.metrics[0].built.value == pytest.approx(expected, abs=0.2)
