"""Builds that need a front, judged by running their files one after another."""

import numpy as np
import pytest

from edgetpu_pipeline.commands.deploy import benchmark
from edgetpu_pipeline.commands.diagnose import diagnose
from edgetpu_pipeline.commands.evaluate import score_file
from edgetpu_pipeline.commands.regress.compare import _contract_changes
from edgetpu_pipeline.commands.regress.snapshot import _contract
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import load_graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.report.terminal import _model
from edgetpu_pipeline.rewrites.front.join import inline_front
from tests.helpers import front_models as models
from tests.helpers.old_runtimes import run_on

UNIT = {"preprocess.preset": "unit"}
CAFFE = {"preprocess.mean": "100,120,140", "preprocess.std": "50,60,70", "preprocess.bgr": True}
CASES = {
    "features": (models.features, {}, "front-features", None),
    "normalization": (lambda: models.features(folded=False), {}, "front-features", None),
    "tokens": (models.tokens, {}, "front-look-up", None),
    "fft": (models.spectrogram, {}, "front-spectrogram", None),
    "dft by convolution": (lambda: models.spectrogram("conv"), {}, "front-spectrogram", None),
    "image and tokens": (models.image_and_tokens, UNIT, "front-look-up", lambda pixels: pixels / 255),
    "image through SIN": (
        lambda: models.image_through("SIN"),
        CAFFE,
        "front-unmappable",
        lambda pixels: (pixels[..., ::-1] - np.array([100, 120, 140])) / [50, 60, 70],
    ),
}


@pytest.fixture(scope="module", params=CASES)
def built(request, tmp_path_factory):
    make, keys, cause, normalize = CASES[request.param]
    folder, case = tmp_path_factory.mktemp("front"), make()
    feeds = [[array[None] for array in sample] for sample in zip(*case[1].values(), strict=True)][:40]
    source = Interpreter(case[0])
    wanted = [source([normalize(x).astype("f") if x.dtype == "uint8" else x for x in feed])[0] for feed in feeds]
    return models.build(folder, case, **keys), folder / "build", cause, feeds, wanted


def parts_in(folder):
    files = (folder / f"small_{part}.tflite" for part in ("front", "quant", "tail"))
    return [load_graph(file) for file in files if file.exists()]


def test_the_files_run_in_order_give_the_sources_outputs(built):
    report, folder, cause, feeds, wanted = built
    assert report.passed and not report.mapping.cpu_op_indices
    assert cause in [rewrite.name for rewrite in report.rewrites]
    parts = parts_in(folder)
    assert [(x.dtype, x.quantization) for x in parts[0].outputs] == [(x.dtype, x.quantization) for x in parts[1].inputs]
    assert [x.shape for x in report.interface.front_inputs] == [x.shape for x in feeds[0]]
    assert report.cost.latency[0].terms["front"].provenance == "predicted"
    for part in parts:
        feeds = list(map(Interpreter(part), feeds))
    assert models.centred_db(wanted, [parts[-1].outputs[0].real(outputs[0]) for outputs in feeds]) > 25


def test_the_front_agrees_on_tflite_2_5(built):
    _, folder, _, feeds, _ = built
    front = parts_in(folder)[0]
    for old, new in zip(run_on("2.5", front, feeds[:4]), map(Interpreter(front), feeds), strict=False):
        assert all(np.abs(a.astype(int) - b).max() <= 1 for a, b in zip(old, new, strict=True))


@pytest.mark.parametrize("case", [models.features(np.zeros(6), np.ones(6)), models.image_through("RELU")])
def test_a_model_that_builds_well_gets_no_front(case, tmp_path):
    report = models.build(tmp_path, case)
    assert not (report.files_of("front") or report.interface.front_inputs)


def test_the_front_can_be_turned_off(tmp_path):
    report = models.build(tmp_path, models.features(), **{"output.front": "none"})
    assert not report.files_of("front") and report.interface.inputs[0].name == "x"


def test_a_named_layer_stays_on_the_host(tmp_path):
    case = models.features(np.zeros(6), np.ones(6))
    models.build(tmp_path, case, **{"output.front_until": "second"})
    front, body = parts_in(tmp_path / "build")
    layers = [[op for op in part.operators if op.kind in ("FULLY_CONNECTED", "CONV_2D")] for part in (front, body)]
    assert list(map(len, layers)) == [2, 1]
    for layer, message in ("third", "no such layer"), ("y", "leave none for the Edge TPU"):
        with pytest.raises(InputError, match=message):
            models.build(tmp_path, case, **{"output.front_until": layer})


def test_a_spectrogram_alone_is_refused_for_what_it_is(tmp_path):
    with pytest.raises(InputError, match="whole model is a spectrogram"):
        models.build(tmp_path, models.spectrogram("conv", network=False))


def test_a_consumer_that_runs_one_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="runs one file, and this model needs a front"):
        models.build(tmp_path, models.image_through("SIN"), **{"output.consumer": "pycoral"})


@pytest.mark.full_size
def test_the_other_tasks_run_the_front(tmp_path):
    recipe = models.recipe_for(tmp_path, models.tokens(), **{"board.device": "cpu", "board.runs": 3})
    report = models.build(tmp_path, models.tokens())
    sqnr, file = report.accuracy.outputs[0].sqnr.value, tmp_path / "build" / "small_quant.tflite"
    assert any(line.startswith("A front, in a file of its own") for line in _model(report))
    score = score_file(file, None, {"model": recipe.model})
    assert score.front.endswith("small_front.tflite") and score.accuracy.outputs[0].sqnr.value == sqnr
    for diagnosis in diagnose(recipe), diagnose(recipe, file):
        assert diagnosis.accuracy.outputs[0].sqnr.value == sqnr and diagnosis.layers
    device = benchmark(recipe, report).device
    assert device.passed and device.front_latency.runs > 1
    assert device.accuracy.outputs[0].sqnr.value == pytest.approx(sqnr, abs=1)


@pytest.mark.full_size
def test_a_quantized_source_keeps_its_scales_behind_a_front(tmp_path):
    models.build(tmp_path, case := models.tokens())
    whole = inline_front(*parts_in(tmp_path / "build"))
    report = models.build(tmp_path, (whole, case[1]))
    assert report.passed and report.files_of("front") and not report.mapping.cpu_op_indices
    assert report.quantization.attempts[0].rung == "the source's own scales"
    assert report.accuracy.outputs[0].sqnr.value > 40


@pytest.mark.full_size
def test_a_nightly_run_sees_a_front_come_or_go(tmp_path):
    ways = ({"output.front": front} for front in ("none", "auto"))
    old, new = (_contract(models.build(tmp_path, models.features(), **keys).interface) for keys in ways)
    assert "the model now has a front" in _contract_changes(old, new)
    assert not list(_contract_changes(new, new))
