import hashlib
import os
import signal
import subprocess
import time

import numpy as np
import pytest
from PIL import Image

from edgetpu_pipeline import InputError, Recipe, Report, ToolError, build_edgetpu
from edgetpu_pipeline.graph import write_graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.stages import publish as outputs
from edgetpu_pipeline.support import progress
from tests.helpers import fake_compiler
from tests.helpers.old_runtimes import run_on
from tests.helpers.requirements import shared
from tests.helpers.small_project import COMMAND, classifier, run, snapshot

BUILD = ("build-edgetpu", "--recipe", ".")


def build(**keys):
    return build_edgetpu(Recipe.load(".", keys))


def test_a_build_without_a_compiler_says_so_and_how_to_finish(project):
    result = run(*BUILD)
    report, out = Report.load("build/colours"), project / "build/colours"

    assert result.returncode == 0
    assert "not compiled" in result.stdout
    assert "edgetpu_compiler" in report.compilation.command
    assert sorted(snapshot(out)) == ["colours_quant.tflite", "coral_model.py", "report.html", "report.json"]
    assert [file.sha256 for file in report.files] == [
        hashlib.sha256((out / name).read_bytes()).hexdigest() for name in ("colours_quant.tflite", "coral_model.py")
    ]
    assert report.hashes.model == hashlib.sha256((project / "colours.tflite").read_bytes()).hexdigest()
    assert [(gate.figure.value, gate.figure.provenance) for gate in report.gates if gate.name == "cpu_operators"] == [
        (0, "predicted")
    ]
    assert (report.accuracy.metrics[0].built.value, report.accuracy.provenance) == (100, "cpu")


@pytest.mark.parametrize(("input_type", "output_type"), [("uint8", "uint8"), ("int8", "uint8"), ("uint8", "int8")])
def test_the_model_takes_raw_pixels_on_the_boards_runtime(project, input_type, output_type):
    normalization = {"preprocess.mean": "100,120,140", "preprocess.std": "110,120,130", "preprocess.bgr": True}
    report = build(**normalization, **{"output.input_type": input_type, "output.output_type": output_type})
    pixels = np.asarray(Image.open("evaluation/000.png"))[None]
    (wanted,) = Interpreter(classifier())([np.float32((pixels[..., ::-1] - [100, 120, 140]) / [110, 120, 130])])

    fed = (pixels.astype(int) + np.iinfo(input_type).min).astype(input_type)
    ((raw,),) = run_on("2.5", (project / "build/colours/colours_quant.tflite").read_bytes(), [[fed]])
    (info,) = report.interface.outputs
    assert (info.name, raw.dtype) == ("scores", output_type)
    np.testing.assert_allclose((raw.astype(int) - info.zero_point) * info.scale, wanted, atol=0.03)


def test_an_unchanged_build_does_no_work_and_a_clean_one_gives_the_same_bytes(project):
    def activities(**options):
        steps = []
        with progress.listening(steps.append):
            report = build_edgetpu(".", **options)
        return report.files, {step.activity for step in steps} & {"Checking the int8 model", "Measuring accuracy"}

    files, _ = activities()
    assert activities() == (files, set())
    assert activities(use_cache=False) == (files, {"Checking the int8 model", "Measuring accuracy"})


def test_changed_samples_or_weights_are_built_anew(project):
    first = build().files
    for file in (project / "calibration").iterdir():
        Image.fromarray(np.asarray(Image.open(file)) // 2).save(file)
    second = build().files
    (project / "colours.tflite").write_bytes(write_graph(classifier(outlier=2)))
    assert len({first, second, build().files}) == 3


def test_a_tflite_source_builds_without_tensorflow(project):
    (project / "blocked").mkdir()
    (project / "blocked/tensorflow.py").write_text("import os\nos._exit(9)")
    result = run(*BUILD, "--no-cache", env=os.environ | {"PYTHONPATH": str(project / "blocked")})
    assert result.returncode == 0, result.stderr


def test_a_failed_gate_writes_everything_and_exits_with_1(project):
    with (project / "recipe.toml").open("a") as recipe:
        recipe.write("[gates]\nmin_sqnr_db = 99\nmax_latency_ms = 1\n")
    result = run(*BUILD)
    report = Report.load("build/colours")
    statuses = {gate.name: gate.status for gate in report.gates}
    assert (result.returncode, report.passed) == (1, False)
    assert (statuses["sqnr"], statuses["latency"]) == ("failed", "not_checked")
    assert (project / "build/colours/colours_quant.tflite").exists()


def test_a_required_compiler_that_is_missing_exits_with_3(project):
    result = run(*BUILD, "--require-compiler")
    assert result.returncode == 3
    assert "install-compiler" in result.stderr
    assert not Report.load("build/colours").passed


def test_a_compiled_file_never_outlives_its_model(project):
    report = build(**{"compiler.path": fake_compiler.install(project / "bin")})
    (project / "build/colours/notes.txt").write_text("mine")
    assert report.compilation.cpu_operators.provenance == "compiler"
    assert {"colours_quant_edgetpu.tflite", "colours_quant_edgetpu.log"} <= set(snapshot(project / "build/colours"))

    build(**{"preprocess.std": 100})
    assert sorted(snapshot(project / "build/colours")) == [
        "colours_quant.tflite",
        "coral_model.py",
        "notes.txt",
        "report.html",
        "report.json",
    ]


def test_a_crashing_compiler_leaves_the_last_compiled_build_whole(project):
    build(**{"compiler.path": fake_compiler.install(project / "good")})
    good = snapshot(project / "build/colours")
    with pytest.raises(ToolError):
        build(**{"compiler.path": fake_compiler.install(project / "bad", "half_written"), "preprocess.std": 100})
    assert snapshot(project / "build/colours") == good
    assert Report.load("build/colours/not_compiled").compilation.status == "failed"


def truncate_model(project):
    (project / "colours.tflite").write_bytes((project / "colours.tflite").read_bytes()[:900])


def empty_folder(project):
    for file in (project / "calibration").iterdir():
        file.unlink()


def corrupt_image(project):
    (project / "calibration/007.png").write_bytes((project / "calibration/007.png").read_bytes()[:300])


def picture_as_model(project):
    (project / "colours.tflite").write_bytes((project / "calibration/000.png").read_bytes())


def mistyped_key(project):
    (project / "recipe.toml").write_text((project / "recipe.toml").read_text().replace("mean =", "maen ="))


def no_data(project):
    (project / "recipe.toml").write_text('name = "colours"\nmodel = "colours.tflite"')


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (truncate_model, "truncated"),
        (empty_folder, "calibration"),
        (corrupt_image, "007.png"),
        (picture_as_model, "colours.tflite"),
        (mistyped_key, "preprocess.mean"),
        (no_data, "no representative data"),
    ],
)
def test_bad_input_ends_cleanly_and_the_last_build_stays_whole(project, damage, named):
    build()
    good = snapshot(project / "build/colours")
    damage(project)
    result = run(*BUILD)
    assert result.returncode == 2
    assert named in result.stderr.partition("error:")[2]
    assert "Traceback" not in result.stderr
    assert snapshot(project / "build/colours") == good


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_cleanly_and_the_last_build_stays_whole(project, number):
    build()
    good = snapshot(project / "build/colours")
    (project / "slow.py").write_text(
        "import pathlib, time\ndef samples():\n    pathlib.Path('begun').touch()\n    time.sleep(600)\n    yield"
    )
    with subprocess.Popen(
        [COMMAND, *BUILD, "--data", "slow.py:samples"],
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A shell's background jobs ignore it.
    ) as process:
        while process.poll() is None and not (project / "begun").exists():
            time.sleep(0.05)
        os.killpg(process.pid, number) if number == signal.SIGINT else process.send_signal(number)
        errors = process.stderr.read()
    assert (process.returncode, "Traceback" in errors) == (130, False)
    assert snapshot(project / "build/colours") == good


def test_a_full_disk_leaves_the_last_build_whole(project, monkeypatch):
    report, out = build(), project / "build/colours"
    good = snapshot(out)

    def write_until_full(path, content):
        if path.name == "report.json":
            raise OSError(28, "No space left on device")
        path.touch()

    monkeypatch.setattr(type(out), "write_bytes", write_until_full)
    with pytest.raises(InputError, match="No space left"):
        outputs.write_build(report, {"colours_quant.tflite": b"newer"}, out)
    assert snapshot(out) == good
    assert len(list(out.iterdir())) == len(good)


@pytest.mark.slow
def test_a_keras_2_mobilenet_keeps_its_accuracy(tmp_path):
    data = {"calibration": shared("data/imagenet/calibration"), "evaluation": shared("data/imagenet/evaluation")}
    model = shared("models/mobilenet_v1_025.h5")
    report = build_edgetpu(
        Recipe(model=model, data=data, preprocess={"preset": "mobilenet"}, output={"folder": tmp_path})
    )
    top_1 = report.accuracy.metrics[0]
    assert report.passed
    assert top_1.reference.value == pytest.approx(47.6, abs=0.3)
    assert top_1.built.value >= 46.4
    assert report.accuracy.outputs[0].agreement.value >= 90  # Stock quantization has nearly our top-1, but 77 here.
