"""Whole builds of real detectors and of real int8 files. docs/detectors.md has the figures."""

import numpy as np
import pytest
from PIL import Image

from edgetpu_pipeline.build import build_edgetpu
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import load_graph
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.runtime.boxes import decode
from tests.helpers import frigate
from tests.helpers.integer_graphs import kinds, random_bytes, run, run_old
from tests.helpers.requirements import shared

pytestmark = [pytest.mark.slow, pytest.mark.full_size]

FLOAT_YOLO = "models/yolov8n_320_float.tflite"
STOCK_YOLO = "compiler/pairs/yolov8n_320.tflite"


def build(folder, model, with_data=True, **keys):
    keys = {key.replace("__", "."): value for key, value in keys.items()}
    if with_data:
        coco = shared("data/coco")
        keys |= {"data.calibration": coco / "calibration", "data.evaluation": coco / "evaluation"}
        keys = {"preprocess.mean": 0, "preprocess.std": 255, "preprocess.resize": "letterbox"} | keys
    keys = {"model": shared(model), "name": "model", "output.folder": folder, "quantize.effort": "fast"} | keys
    return build_edgetpu(Recipe.from_keys(keys))


def metric(report, name):
    (found,) = [each for each in report.accuracy.metrics if each.name == name]
    return found


def assert_wholly_mapped(report):
    assert not report.mapping.cpu_op_indices and not report.mapping.obstacles


def run_both_halves_as_on_a_board(folder):
    body, tail = (load_graph(folder / f"model_{part}.tflite") for part in ("quant", "tail"))
    return run_old(tail, run(body, random_bytes(body)))


def test_float_yolov8n_maps_wholly_and_keeps_its_map(tmp_path):
    report = build(tmp_path, FLOAT_YOLO, quantize__effort="default")
    assert_wholly_mapped(report)
    score = metric(report, "mAP50-95")
    assert report.passed and score.reference.value == pytest.approx(34.2, abs=0.3) and score.drop.value < 1
    assert run_both_halves_as_on_a_board(tmp_path)[0].shape == (1, 84, 2100)


def test_stock_yolov8n_is_told_of_its_input_range_and_requantizing_recovers_it(tmp_path):
    kept = build(tmp_path / "kept", STOCK_YOLO)
    assert_wholly_mapped(kept)
    assert "input-range-contradicts-preprocessing" in [notice.code for notice in kept.notices]
    again = build(tmp_path / "again", STOCK_YOLO, quantize__requantize=True)
    assert_wholly_mapped(again)
    assert metric(kept, "mAP50-95").built.value < 29 and metric(again, "mAP50-95").built.value > 33.2


def test_stock_yolov10n_maps_wholly_with_its_attention(tmp_path):
    report = build(tmp_path, "compiler/pairs/yolov10n_192.tflite", with_data=False)
    assert_wholly_mapped(report)
    assert report.interface.boxes.layout == "nms_free"
    assert kinds(load_graph(tmp_path / "model_quant.tflite")).count("BATCH_MATMUL") == 2
    assert run_both_halves_as_on_a_board(tmp_path)[0].shape == (1, 300, 6)


def test_a_source_that_its_scales_ruined_is_blamed_and_its_better_build_is_not(tmp_path):
    keys = {"preprocess__mean": 0, "preprocess__std": 255, "data__calibration": shared("data/coco/calibration")}
    report = build(tmp_path, "compiler/pairs/yolov10n_192.tflite", with_data=False, **keys)
    (failed,) = (gate for gate in report.gates if gate.status == "failed")
    assert failed.name == "source_accuracy" and "--requantize" in failed.remedy
    assert report.accuracy.estimate.worst.drop.value < -10  # On labels, it gains 12.8.


def test_fastestdet_stays_within_a_point(tmp_path):
    keys = {"preprocess__bgr": True, "preprocess__resize": "stretch", "quantize__effort": "default"}
    report = build(tmp_path, "models/fastestdet_float.tflite", **keys)
    assert_wholly_mapped(report)
    score = metric(report, "mAP50")
    assert score.reference.value > 20 and score.drop.value < 1


def test_frigate_gets_float_yolov8ns_boxes(tmp_path):
    report = build(tmp_path, FLOAT_YOLO, output__consumer="frigate")
    assert_wholly_mapped(report)
    model, source = load_graph(tmp_path / "model_quant.tflite"), load_graph(shared(FLOAT_YOLO))
    assert [(y.shape, y.dtype) for y in model.outputs] == [((1, 2100, 64), "int8"), ((1, 2100, 80), "int8")]
    hits = []
    for photo in sorted(shared("data/coco/evaluation/images").iterdir())[:12]:
        pixels = np.asarray(Image.open(photo).convert("RGB").resize((320, 320)))[None]
        expected = decode(run(source, [pixels / np.float32(255)]), report.interface.boxes.model_dump(), min_score=0.55)
        hits += frigate.matches(frigate.yolo_candidates(model, run(model, [pixels])), expected, (320, 320), 0.15, 0.9)
    assert len(hits) >= 15 and np.mean(hits) >= 0.9


@pytest.mark.parametrize(
    "name",
    [
        *("average_pool_42", "blazeface", "compiler_1_0", "deeplabv3_pascal", "dense_256", "dense_leaky_relu"),
        *("dqn_float_input", "dummy", "lenet_float_io", "lstm_mnist", "movenet_lightning", "retinanet"),
        *("split_concat", "ssd_mobilenet_v1"),
    ],
)
def test_someone_elses_file_builds_with_no_data(tmp_path, name):
    report = build(tmp_path, f"compiler/pairs/{name}.tflite", with_data=False)
    assert_wholly_mapped(report)
    assert report.passed and {x.dtype for x in (*report.interface.inputs, *report.interface.outputs)} == {"uint8"}


@pytest.mark.parametrize("name", ["mobilenet_v1_025", "depthwise_7x7", "compiler_1_0"])
def test_a_file_that_needs_nothing_computes_the_same_bytes(tmp_path, name):
    build(tmp_path, f"compiler/pairs/{name}.tflite", with_data=False)
    source, built = load_graph(shared(f"compiler/pairs/{name}.tflite")), load_graph(tmp_path / "model_quant.tflite")
    np.testing.assert_equal(run(built, random_bytes(source)), run(source, random_bytes(source)))


def test_a_model_with_no_8_bit_form_fails_with_its_culprit_named(tmp_path):
    report = build(tmp_path, "compiler/pairs/forest_gather.tflite", with_data=False)
    assert not report.passed and "LESS_EQUAL" in report.mapping.summary


def test_a_classifier_is_no_model_for_frigate(tmp_path):
    with pytest.raises(InputError, match="Frigate"):
        build(tmp_path, "compiler/pairs/mobilenet_v1_025.tflite", with_data=False, output__consumer="frigate")
