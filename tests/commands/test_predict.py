import json
import shutil

import av
import numpy as np
import pytest
from PIL import Image

from edgetpu_pipeline.data.video import read_frames
from edgetpu_pipeline.runtime.coral_model import Model
from tests.board.sshd import CORAL_DOUBLE
from tests.helpers import fake_compiler
from tests.helpers.tiny_builds import build_detector, frame


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    return build_detector(folder, **{"compiler.path": fake_compiler.install(folder / "bin")})


@pytest.fixture
def coral(tmp_path, monkeypatch):
    """Sets what the process that runs the body finds. There is no Coral at first."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(CORAL_DOUBLE))
    monkeypatch.setenv("CORAL_DOUBLE", str(tmp_path / "coral.json"))
    Image.fromarray(frame(144, 96)).save("a.png")

    def having(**settings):
        (tmp_path / "coral.json").write_text(json.dumps(settings))

    having(devices=[])
    return having


def saved(folder):
    return json.loads((folder / "predictions/predictions.json").read_text())


def test_a_folder_gets_the_answers_of_coral_model_beside_the_sources(cli, detector, coral, tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    for name in ("a.png", "a.bmp", "deep/b.png"):
        Image.open("a.png").save(tmp_path / "in" / name)
    code, printed = cli("predict", "in", "--out", detector, "--compare", "--min-score", 0.4)

    assert code == 0 and "No Coral is attached" in printed and "Ran on the CPU: 3 images." in printed
    wanted, first = Model(detector, "cpu", min_score=0.4)("a.png").to_dict(), saved(tmp_path)["predictions"][0]
    assert saved(tmp_path)["provenance"] == "cpu" and first["objects"] == wanted["objects"] != []
    ours, sources = first["objects"][0], first["source"]["objects"]
    assert ours not in sources and min(np.abs(np.subtract(ours["box"], each["box"])).max() for each in sources) < 3
    pictures = sorted(str(file.relative_to(tmp_path / "predictions")) for file in tmp_path.glob("predictions/**/*.jpg"))
    assert pictures == ["a.bmp.predicted.jpg", "a.png.predicted.jpg", "deep/b.predicted.jpg"]
    assert Image.open("predictions/deep/b.predicted.jpg").width == 2 * 144


def test_a_coral_is_used_where_there_is_one_and_required_where_it_is_named(cli, detector, coral, tmp_path):
    code, printed = cli("predict", "a.png", "--out", detector, "--device", "usb")
    assert code == 3 and "No Coral matches" in printed and not list(tmp_path.glob("predictions/*"))

    coral(calls=str(tmp_path / "calls"))
    code, printed = cli("predict", "a.png", "--out", detector)
    assert code == 0 and "Ran on the Edge TPU" in printed and saved(tmp_path)["provenance"] == "edgetpu"
    assert (tmp_path / "calls").read_text().count("delegate") == 1  # Each opening resets a USB stick.


def test_a_video_gets_an_answer_and_a_picture_for_each_frame(cli, detector, coral, tmp_path):
    with av.open("clip.mkv", "w") as container:
        stream = container.add_stream("ffv1", 10, width=145, height=97, pix_fmt="bgr0")
        for seed in range(4):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame(145, 97, seed), "rgb24")))
        container.mux(stream.encode())
    next(read_frames(tmp_path / "clip.mkv")).thumbnail()  # As a build from videos does, before it predicts.
    code, printed = cli("predict", "clip.mkv", "--out", detector, "--device", "cpu", "--max-frames", 3, "--compare")

    assert code == 0 and "3 video frames" in printed
    model, entries = Model(detector, "cpu"), saved(tmp_path)["predictions"]
    assert [(entry["frame"], entry["seconds"]) for entry in entries] == [(0, 0), (1, 0.1), (2, 0.2)]
    assert [entry["objects"] for entry in entries] == [model(frame(145, 97, n)).to_dict()["objects"] for n in range(3)]
    assert [each.seconds for each in read_frames(tmp_path / "predictions/clip.predicted.mp4")] == [0, 0.1, 0.2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.png"], "does not exist"),
        (["coral.json"], "no image or video"),
        (["broken.jpg"], "Cannot read the image"),
        (["broken.mp4"], "Cannot read the video"),
        (["a.png", "--min-score", 25], "from 0 to 1"),
        ([".", "--save", "."], "Cannot save into"),
    ],
)
def test_bad_input_is_named_and_nothing_is_saved(cli, detector, coral, tmp_path, arguments, message):
    for name in ("broken.jpg", "broken.mp4"):
        (tmp_path / name).write_text("text")
    code, printed = cli("predict", *arguments, "--out", detector, "--device", "cpu")
    assert code == 2 and message in printed and not list(tmp_path.glob("predictions/*"))


def test_only_its_own_predictions_are_overwritten(cli, detector, coral, tmp_path):
    for code in 0, 0, 2:
        if code:
            (tmp_path / "predictions.json").write_text("[]")
        assert cli("predict", "a.png", "--out", detector, "--device", "cpu", "--save", ".")[0] == code
    assert (tmp_path / "predictions.json").read_text() == "[]"


def test_a_copy_without_its_source_runs_but_cannot_be_compared(cli, detector, coral, tmp_path):
    copy = shutil.copytree(detector, tmp_path / "copy")
    report = json.loads((copy / "report.json").read_text())
    report["recipe"]["model"] = str(tmp_path / "elsewhere.tflite")
    (copy / "report.json").write_text(json.dumps(report))
    assert cli("predict", "a.png", "--out", copy, "--device", "cpu")[0] == 0
    code, printed = cli("predict", "a.png", "--out", copy, "--device", "cpu", "--compare")
    assert code == 2 and "is not there" in printed
