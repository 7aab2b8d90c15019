"""A build without a compiler, compiled elsewhere, adopted, deployed to this machine and rolled back."""

import json
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from edgetpu_pipeline import Report
from edgetpu_pipeline.consumers.metadata import describing, with_archive
from edgetpu_pipeline.graph import write_graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.report.verdict import headline
from tests.board.sshd import CORAL_DOUBLE
from tests.helpers import fake_compiler, front_models
from tests.helpers.requirements import PROJECT
from tests.helpers.small_project import classifier, snapshot
from tests.whole.faults.mishaps import OUT, build

COMPILED = "colours_quant_edgetpu.tflite"
RELEASES = ("--out", OUT, "--local", "--folder", "live")


@pytest.fixture
def coral(project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(CORAL_DOUBLE))
    monkeypatch.setenv("CORAL_DOUBLE", str(project / "coral.json"))
    (project / "coral.json").write_text("{}")
    return project / "coral.json"


def compiled_elsewhere(*flags, **plan):
    """The real compiler drops the zip that trails a model."""
    compiler = fake_compiler.install(Path("colab").absolute(), **plan)
    content = (OUT / "colours_quant.tflite").read_bytes()
    Path("colab/colours_quant.tflite").write_bytes(content.partition(b"PK\3\4")[0])
    subprocess.run([compiler, *flags, "colours_quant.tflite"], cwd="colab", check=True, capture_output=True)
    return Path("colab", COMPILED)


def test_a_build_is_compiled_elsewhere_adopted_deployed_here_and_rolled_back(cli, coral):
    assert f"adopt {COMPILED} --out" in " ".join(cli("build-edgetpu", "--recipe", ".", "--out", OUT)[1].split())
    assert cli("deploy", *RELEASES)[0] == 3
    code, output = cli("adopt", compiled_elsewhere(), "--out", OUT)
    assert code == 0 and "reported by compiler 16" in output and "from 2 layers" in " ".join(output.split())
    assert next(g for g in Report.load(OUT).gates if g.name == "cpu_operators").figure.provenance == "compiler"
    assert cli("deploy", *RELEASES)[0] == 0
    first = Path("live/current", COMPILED).read_bytes()

    Path("names.txt").write_text("rot\ngruen\nblau\n")
    build(**{"output.output_type": "int8", "data.class_names": "names.txt"})
    assert not (OUT / COMPILED).exists() and (OUT / f"{COMPILED}.1.bak").read_bytes() == first
    assert cli("adopt", compiled_elsewhere(), "--out", OUT)[0] == 0
    code, output = cli("deploy", *RELEASES)
    assert code == 0 and "(uint8 1" in output and "named classes was 0, and is now 3" in output
    assert output.index("Warning: This model's interface differs") < output.index("Uploading")
    assert Path("live/current").readlink() == Path("releases/0002")
    assert Path("live/current/coral_model.py").read_bytes() == (OUT / "coral_model.py").read_bytes()

    assert cli("rollback", *RELEASES)[0] == 0
    assert Path("live/current", COMPILED).read_bytes() == first


@pytest.mark.parametrize(("fault", "code", "gate"), [("miscompiled", 1, "parity"), ("segfault", 3, "device run")])
def test_a_failure_on_the_device_stands_until_the_device_passes(cli, coral, fault, code, gate):
    build()
    cli("adopt", compiled_elsewhere(), "--out", OUT)
    coral.write_text(json.dumps({"fault": fault}))
    assert cli("deploy", *RELEASES)[0] == code and not Report.load(OUT).passed and not Path("live/current").exists()
    assert f"{gate} gate" in (OUT / "report.html").read_text()
    assert cli("benchmark", "--out", OUT, "--device", "cpu")[0] == 0 and not Report.load(OUT).passed
    assert cli("adopt", OUT / COMPILED, "--out", OUT)[0] == 1
    coral.write_text("{}")
    assert cli("deploy", *RELEASES)[0] == 0 and headline(Report.load(OUT)).startswith("Passed")


def test_neither_the_same_build_again_nor_skipping_accuracy_clears_a_failure_on_the_device(cli, coral, project):
    compiler = {"compiler.path": fake_compiler.install(project / "bin")}
    build(**compiler)
    coral.write_text('{"fault": "miscompiled"}')
    checks = ("benchmark", "--out", OUT, "--local", "--runs", 1, "--max-parity-steps", 255)
    assert cli(*checks)[0] == 1 and not build(**compiler).passed
    assert cli(*checks, "--skip-accuracy")[0] == 1 and not Report.load(OUT).passed
    assert build(**compiler, **{"output.output_type": "int8"}).passed


def test_a_coral_that_does_not_open_is_no_failure_of_the_model(cli, coral):
    build()
    cli("adopt", compiled_elsewhere(), "--out", OUT)
    code, output = cli("benchmark", "--out", OUT, "--device", "usb,usb")
    assert code == 3 and "needs 1 Coral" in output and Report.load(OUT).passed


@pytest.mark.full_size
def test_a_build_with_a_front_is_adopted_and_deployed_by_make_and_runs_on_the_coral(cli, coral, project):
    case = front_models.features()
    assert front_models.build(project, case, **{"output.folder": OUT, "name": "colours"}).files_of("front")
    assert cli("adopt", compiled_elsewhere(), "--out", OUT)[0] == 0
    make = ["make", "-C", PROJECT, "deploy", "LOCAL=1", "INSTALLED=", f"VENV={sys.prefix}"]
    flags = shlex.join(["--out", str(project / OUT), "--folder", str(project / "live")])
    done = subprocess.run([*make, f"ARGS={flags}"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert Report.load(OUT).device.front_latency

    samples = case[1]["x"][:20]
    answers = f"[model(x).outputs['y'].tolist() for x in {samples.tolist()}]"
    program = f"from coral_model import Model; model = Model('.'); print({answers})"
    wanted = [Interpreter(case[0])([x[None]])[0] for x in samples]
    for folder in OUT, "live/current":
        printed = subprocess.check_output([sys.executable, "-Bc", program], cwd=folder, text=True)
        assert front_models.centred_db(wanted, json.loads(printed.splitlines()[-1])) > 25


def test_what_is_not_this_builds_compiled_file_changes_nothing(cli, project):
    build()
    old = shutil.copy(compiled_elsewhere(), "old.tflite")
    Path("cut.tflite").write_bytes(Path(old).read_bytes()[:900])
    Path("other.log").write_text(Path("colab", COMPILED).with_suffix(".log").read_text().replace(" 1  ", " 7  "))
    Path("colours.tflite").write_bytes(write_graph(classifier(outlier=3)))
    build(**{"preprocess.bgr": True})
    before = snapshot(OUT)
    for arguments, words in [
        ([old], "lacks the weights"),
        (["cut.tflite"], "cut.tflite"),
        ([OUT / "colours_quant.tflite"], "is not compiled"),
        ([compiled_elsewhere(), "--log", "other.log"], "another model's log"),
        (["absent.tflite"], "Cannot read"),
    ]:
        code, output = cli("adopt", *arguments, "--out", OUT)
        assert (code, words in output, snapshot(OUT)) == (2, True, before), output


def test_the_compilers_verdict_replaces_the_prediction(cli, project):
    assert build().passed
    file = compiled_elsewhere(refuse=["SOFTMAX"])
    assert cli("adopt", file, "--out", OUT)[0] == 1 and not Report.load(OUT).passed
    assert cli("adopt", file, "--out", OUT, "--max-cpu-operators", 2)[0] == 0


def test_metadata_is_restored_to_a_file_in_the_builds_folder_and_the_original_is_kept(cli, project):
    source = Path("colours.tflite")
    source.write_bytes(with_archive(source.read_bytes(), describing({"task": "pose"})))
    build()
    original = compiled_elsewhere().read_bytes()
    (OUT / COMPILED).write_bytes(original)
    code, output = cli("adopt", OUT / COMPILED, "--out", OUT)
    assert code == 0 and "read from the compiled file" in output
    assert json.loads(zipfile.ZipFile(OUT / COMPILED).read("metadata.json")) == {"task": "pose"}
    assert (OUT / f"{COMPILED}.1.bak").read_bytes() == original


def test_one_segment_brings_the_others(cli, project):
    build()
    compiled_elsewhere("--num_segments", "2")
    assert cli("adopt", "colab/colours_quant_segment_1_of_2_edgetpu.tflite", "--out", OUT)[0] == 0
    assert len(Report.load(OUT).files_of("compiled")) == 2


def test_segments_are_refused_for_a_program_that_loads_one_file(cli, project):
    build(**{"output.consumer": "pycoral"})
    compiled_elsewhere("--num_segments", "2")
    code, output = cli("adopt", "colab/colours_quant_segment_0_of_2_edgetpu.tflite", "--out", OUT)
    assert code == 2 and "in one piece" in output and not Report.load(OUT).compiled
