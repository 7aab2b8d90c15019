"""A release's example, from image to answer, on a board's own Python 3.7, NumPy 1.16, Pillow 5.4 and TFLite 2.5."""

import json
import os
import subprocess

import numpy as np
import pytest
from PIL import Image

from edgetpu_pipeline.board.release import release_files
from edgetpu_pipeline.graph import Builder, Quantization, Tensor, write_graph
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.records.interface import Interface, TensorInfo
from edgetpu_pipeline.records.preprocessing import Preprocessing
from tests.board.sshd import CORAL_DOUBLE
from tests.helpers import reports
from tests.helpers.fake_compiler import wrap
from tests.helpers.requirements import old_python

pytestmark = pytest.mark.slow

COLOURS = ("red", "green", "blue \N{BIRD}")
LETTERBOX = Preprocessing(height=16, width=16, channels=3, resize="letterbox")


def described(tensor, image=None):
    grid = tensor.quantization
    scaling = {"scale": grid.scale, "zero_point": grid.zero_point} if grid else {}
    return TensorInfo(name=tensor.name, shape=tensor.shape, dtype=tensor.dtype, image=image, **scaling)


def body_of(layer, dtype="uint8"):
    builder = Builder("body")
    pixels = Tensor("image", (1, 16, 16, 3), dtype, Quantization.of(1 / 255, -128 if dtype == "int8" else 0))
    return builder.graph([pixels], [layer(builder, pixels)])


def mean_colour(builder, pixels):
    return builder.reshape(builder.pool("AVERAGE_POOL_2D", pixels, (16, 16), (1, 1)), (1, 3))


def run_example(folder, picture, body, tail=None, **interface):
    files = {("quantized", "net_quant.tflite"): write_graph(body), ("compiled", "net_quant_edgetpu.tflite"): wrap(body)}
    if tail:
        files["tail", "net_tail.tflite"] = write_graph(tail)
        interface |= {"tail": "split", "tail_outputs": tuple(map(described, tail.outputs))}
    report = reports.report(
        files=tuple(reports.model_file(role=role, name=name) for role, name in files),
        interface=Interface(
            inputs=(described(body.inputs[0], LETTERBOX),),
            outputs=tuple(map(described, body.outputs)),
            class_names=COLOURS,
            **interface,
        ),
    )
    (folder / "release").mkdir()
    for name, content in release_files(report, {name: content for (_, name), content in files.items()}).items():
        (folder / "release" / name).write_bytes(content)
    picture.save(folder / "picture.png")
    (folder / "coral.json").write_text(json.dumps({}))
    environment = os.environ | {"PYTHONPATH": str(CORAL_DOUBLE), "CORAL_DOUBLE": "coral.json", "LC_ALL": "C.UTF-8"}
    command = [old_python("2.5"), "-B", "release/example.py", "picture.png"]
    ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return [line.strip() for line in ran.stdout.splitlines() if "chatter" not in line]


def test_a_classifier_with_an_int8_input_names_the_class(tmp_path):
    picture = Image.new("RGB", (40, 40), (51, 204, 0))
    lines = run_example(tmp_path, picture, body_of(mean_colour, "int8"), task="classification")
    assert lines == ["0.800  green", "0.200  red", f"0.000  {COLOURS[2]}"]


def test_a_detector_runs_its_tail_suppresses_overlaps_and_draws_on_the_picture(tmp_path):
    body, builder = body_of(mean_colour), Builder("tail")
    colour = body.outputs[0].but()
    real = builder.reshape(builder.unary("DEQUANTIZE", colour, Tensor("real", (1, 3))), (1, 3, 1))
    candidates = [[8, 8, 8, 4, 0, 0, 0.9], [8.2, 8, 8, 4, 0, 0, 0.8], [2, 6, 2, 2, 0.1, 0, 0]]
    tail = builder.graph([colour], [builder.binary("ADD", builder.binary("MUL", real, [0.0]), [candidates])])
    decoder = BoxDecoder(layout="yolov8", height=16, width=16, classes=3, units="pixels")

    lines = run_example(tmp_path, Image.new("RGB", (320, 160)), body, tail, task="detection", boxes=decoder)
    assert lines == [f"0.900  {COLOURS[2]}  at 80, 40 to 240, 120", "Drawn in answer.png"]
    drawn = np.asarray(Image.open(tmp_path / "answer.png")).any(axis=-1)
    assert drawn[40:121, 80].all() and drawn[120, 80:241].all() and not drawn[:39].any()


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_a_segmenter_tints_its_classes_on_the_picture(tmp_path, axes):
    picture = Image.new("RGB", (64, 32), "red")
    picture.paste("blue", (48, 0, 64, 32))
    body = body_of(lambda builder, pixels: builder.transpose(pixels, axes))
    assert run_example(tmp_path, picture, body, task="segmentation")[:2] == ["75.0%  red", f"25.0%  {COLOURS[2]}"]
    changed = (np.asarray(Image.open(tmp_path / "answer.png")) != np.asarray(picture)).any(axis=-1)
    assert changed[:, 48:].all() and not changed[:, :48].any()
