"""The coral_model.py that a build holds, used as an application uses it."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from edgetpu_pipeline import Recipe, Report, build_edgetpu
from edgetpu_pipeline.consumers.standalone import standalone_program
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.evaluate.runners import Built, BuiltModel
from edgetpu_pipeline.runtime.boxes import decode_instances
from edgetpu_pipeline.runtime.coral_model import CoralError, Model
from tests.board.sshd import CORAL_DOUBLE
from tests.helpers import detectors, fake_compiler
from tests.helpers.formats import FORMATS
from tests.helpers.requirements import old_python
from tests.helpers.tiny_builds import NAMES, build_detector, build_tiny, frame, imported


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    return build_detector(folder, **{"compiler.path": fake_compiler.install(folder / "bin")})


def as_evaluated(folder, pixels):
    """The objects that the evaluation finds in a picture of the input's size."""
    interface = Report.load(folder).interface
    built = Built(*((folder / f"tiny_{part}.tflite").read_bytes() for part in ("quant", "tail")))
    spec = InputSpec("image", pixels.shape, interface.inputs[0].image)
    return decode_instances(BuiltModel(built, [spec])(Sample("", (pixels,))), interface.boxes.model_dump())


def letterboxed():
    """A frame twice as large as the input, less the bars of a letterbox: 8 rows above and below. And that input."""
    small = detectors.pictures(1, seed=5)[0][0, 8:-8]
    large = small.repeat(2, axis=0).repeat(2, axis=1)
    return large, np.pad(small, ((8, 8), (0, 0), (0, 0)), constant_values=114)[None]


def test_boxes_are_the_evaluations_in_the_frames_own_pixels(tmp_path):
    folder, (large, pixels) = build_detector(tmp_path, **{"preprocess.interpolation": "nearest"}), letterboxed()
    wanted, result = as_evaluated(folder, pixels), imported(folder).Model(folder, device="cpu")(large)

    assert Report.load(folder).interface.shortcut and len(wanted.boxes) > 3
    np.testing.assert_allclose(result.boxes, np.clip(2 * (wanted.boxes - [0, 8] * 2), 0, [192, 96] * 2), atol=1e-3)
    np.testing.assert_allclose(result.scores, wanted.scores, atol=1e-6)
    assert result.names == [NAMES[number] for number in wanted.classes]
    assert result.outputs["detections"].shape == (1, 9, detectors.CELLS)


@pytest.mark.parametrize("extras", ["pose", "masks"])
def test_keypoints_and_masks_are_in_the_frames_own_pixels(tmp_path, extras):
    folder = build_tiny(tmp_path, detectors.yolov8(extras=extras), **{"preprocess.interpolation": "nearest"})
    large, pixels = letterboxed()
    wanted, result = as_evaluated(folder, pixels), Model(folder, "cpu")(large)
    assert len(wanted.boxes) > 3 and (np.asarray(result.draw(large)) != large).any()
    if extras == "pose":
        np.testing.assert_allclose(result.keypoints, (wanted.keypoints - [0, 8, 0]) * [2, 2, 1], atol=1e-3)
    else:
        assert result.masks.any()
        np.testing.assert_array_equal(result.masks, wanted.masks[:, 8:-8].repeat(2, axis=1).repeat(2, axis=2))


def test_every_form_of_a_frame_gives_the_same_answer(detector, tmp_path):
    model, pixels = Model(detector, "cpu"), frame()
    Image.fromarray(pixels).save(tmp_path / "frame.png")
    from_opencv = np.ascontiguousarray(pixels[..., ::-1])[..., ::-1]
    forms = (Image.fromarray(pixels), tmp_path / "frame.png", from_opencv, np.dstack([pixels, pixels[..., 0]]))
    assert [model(form).to_dict() for form in forms] == [model(pixels).to_dict()] * len(forms)


def test_an_answer_outlives_the_next_call(detector):
    model = Model(detector, "cpu")
    wanted, first = model(frame()).outputs["detections"], model(frame())
    model(frame(seed=6))
    np.testing.assert_array_equal(first.outputs["detections"], wanted)


def test_a_frame_with_nothing_in_it_gives_empty_arrays(detector):
    result = Model(detector, "cpu", min_score=1)(frame())
    assert (result.boxes.shape, result.scores.shape, result.names) == ((0, 4), (0,), [])


@pytest.mark.parametrize(
    "bad", [None, np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), np.zeros((0, 8, 3), np.uint8)], ids=range(4)
)
def test_what_is_no_frame_is_refused(detector, bad):
    with pytest.raises(ValueError, match="A frame is a uint8 array"):
        Model(detector, "cpu")(bad)


def test_two_builds_work_side_by_side(detector, project):
    build_edgetpu(Recipe.load("."))
    colours, before = project / "build/colours", set(sys.modules)
    first, second = imported(colours).Model(colours, "cpu"), imported(detector).Model(detector, "cpu")
    green = np.full((50, 70, 3), (90, 170, 90), np.uint8)

    assert first(green).classes[0] == 1 and first(green).scores[0] > 0.6 and first(green).boxes is None
    assert second(frame()).to_dict() == imported(colours).Model(detector, "cpu")(frame()).to_dict()
    assert not {"boxes", "resize", "runner"} & (set(sys.modules) - before)
    with pytest.raises(CoralError, match=r"not compiled.*adopt"):
        Model(colours)


def test_a_folder_that_is_not_a_whole_build_is_named(detector, tmp_path):
    with pytest.raises(CoralError, match="no build in"):
        Model(tmp_path, "cpu")
    copy = shutil.copytree(detector, tmp_path / "copy")
    report = json.loads((copy / "report.json").read_text())
    (copy / "report.json").write_text(json.dumps(report | {"passed": False}))
    with pytest.warns(UserWarning, match="did not pass"):
        Model(copy, "cpu")
    (copy / "report.json").write_text(json.dumps(report))
    (copy / "tiny_tail.tflite").unlink()
    with pytest.raises(CoralError, match=r"tiny_tail\.tflite: No such file"):
        Model(copy, "cpu")
    (copy / "report.json").write_text("{")
    with pytest.raises(CoralError, match="damaged"):
        Model(copy, "cpu")


def test_a_folder_of_the_first_release_runs(tmp_path):
    subprocess.run(["tar", "-xf", FORMATS / "board-1.tar.xz", "-C", tmp_path], check=True)
    result = Model(tmp_path / "colours/current", "cpu")(np.full((20, 20, 3), (90, 90, 170), np.uint8))
    assert result.classes[0] == 2


def test_the_joined_file_has_no_undefined_or_clashing_name(tmp_path):
    (tmp_path / "joined.py").write_bytes(standalone_program())
    checks = ["--isolated", "--target-version=py37", "--select=F811,F821,F822", tmp_path / "joined.py"]
    ran = subprocess.run([sys.executable, "-m", "ruff", "check", *checks], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout
    assert b"from edgetpu_pipeline" not in standalone_program()


_ON_THE_BOARD = """
import json, numpy
from coral_model import CoralError, Model
frame = numpy.load("../frame.npy")
Model(".", "cpu")(frame).draw(frame)
answers = [Model(".", "cpu")(frame).to_dict()]
answers.append(Model(".")(frame).to_dict())
with open("../coral.json", "w") as file:
    json.dump({"devices": []}, file)
try:
    Model(".")
except CoralError as error:
    answers.append(error.kind)
print(json.dumps(answers))
"""


@pytest.mark.slow
def test_a_copied_build_runs_on_a_boards_python_and_never_on_the_cpu_in_silence(detector, tmp_path):
    copy = shutil.copytree(detector, tmp_path / "copy")
    np.save(tmp_path / "frame.npy", frame(detectors.WIDTH, detectors.HEIGHT))
    (tmp_path / "coral.json").write_text(json.dumps({"calls": str(tmp_path / "calls")}))
    environment = os.environ | {"PYTHONPATH": str(CORAL_DOUBLE), "CORAL_DOUBLE": str(tmp_path / "coral.json")}
    command = [old_python("2.5"), "-B", "-c", _ON_THE_BOARD]
    ran = subprocess.run(command, cwd=copy, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr

    on_cpu, on_coral, unplugged = json.loads(ran.stdout.splitlines()[-1])
    assert on_cpu == on_coral and unplugged == "device"
    assert (tmp_path / "calls").read_text().endswith("through pycoral\ndelegate \nreset 2-1\n")
    assert (tmp_path / "calls").read_text().count("delegate") == 1
    best, wanted = on_cpu["objects"][0], Model(detector, "cpu")(frame(detectors.WIDTH, detectors.HEIGHT))
    assert best["name"] == wanted.names[0]
    np.testing.assert_allclose(best["box"], wanted.boxes[0], atol=3)  # The two interpreters round differently.
