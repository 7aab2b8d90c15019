"""`edgetpu-pipeline regress` as a user runs it, on real builds of a tiny classifier of colours."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from edgetpu_pipeline.commands.regress.history import read_history
from edgetpu_pipeline.graph.builder import Builder
from edgetpu_pipeline.graph.tensor import Tensor
from edgetpu_pipeline.graph.writer import write_graph
from tests.board.sshd import Sshd
from tests.helpers import fake_compiler
from tests.helpers.browser import chromium, visiting

pytestmark = pytest.mark.slow

COMMAND = [str(Path(sys.executable).with_name("edgetpu-pipeline")), "regress"]
RECIPE = """\
model = "model.tflite"
task = "classification"
data = { calibration = "../../calibration", evaluation = "../../evaluation" }
preprocess = { mean = 0, std = 255 }
quantize = { effort = "fast" }
evaluate = { output = "scores" }
gates = { max_cpu_operators = 10 }
"""


def write_model(folder, classes=(0, 1, 2), refused_operator=False, outputs_swapped=False):
    layers = {name: Builder(name) for name in ("stem", "planted", "pool", "head")}
    image = Tensor("image", (1, 8, 8, 3))
    x = layers["stem"].conv(image, np.eye(3).reshape(3, 1, 1, 3), activation="RELU")
    if refused_operator:
        x = layers["planted"].emit("GATHER_ND", [x, layers["planted"].constant([[0]], "int32")], x.shape)
        x = layers["planted"].conv(x, np.tile(np.eye(3).reshape(3, 1, 1, 3), (1, 3, 3, 1)) / 9)
    colour = layers["pool"].reduce("MEAN", x, (1, 2), keep_dims=False, out=Tensor("colour", (1, 3)))
    scores = layers["head"].dense(colour, 4 * np.eye(3)[list(classes)], out=Tensor("scores", (1, 3)))
    whole = Builder()
    whole.operators = [operator for layer in layers.values() for operator in layer.operators]
    outputs = [colour, scores] if outputs_swapped else [scores, colour]
    (folder / "model.tflite").write_bytes(write_graph(whole.graph([image], outputs)))


def write_images(folder, seed):
    random = np.random.default_rng(seed)
    for index in range(30):
        pixels = random.integers(0, 100, (8, 8, 3))
        pixels[..., index % 3] += random.integers(60, 150)
        (folder / str(index % 3)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / str(index % 3) / f"{index}.png")


def regress(project, *flags):
    return subprocess.run([*COMMAND, *flags], cwd=project, capture_output=True, text=True)


def results(out):
    """What a run found, by model, without what tells one run from the next."""
    stored = json.loads((out / "results.json").read_text())["results"]
    return {result["name"]: result | {"time": None, "seconds": None} for result in stored}


def copy_model(project, name):
    return shutil.copytree(project / "models" / "colours", project / "models" / name)


@pytest.fixture(scope="module")
def accepted(tmp_path_factory):
    project = tmp_path_factory.mktemp("accepted")
    write_images(project / "calibration", seed=1)
    write_images(project / "evaluation", seed=2)
    folder = project / "models" / "colours"
    folder.mkdir(parents=True)
    write_model(folder)
    (folder / "recipe.toml").write_text(RECIPE)
    first = regress(project, "--update-baseline")
    assert first.returncode == 0, first.stdout + first.stderr
    assert "+ top-1 (cpu): 100.0 %" in first.stdout
    shutil.rmtree(project / "build")
    return project


@pytest.fixture
def project(accepted, tmp_path):
    """A checkout, in another place than the one where its baseline was made."""
    return shutil.copytree(accepted, tmp_path / "project")


def test_ten_unchanged_runs_pass_quietly(project):
    runs = [regress(project) for _ in range(10)]
    assert [run.returncode for run in runs] == [0] * 10
    assert runs[-1].stdout.splitlines()[:3] == ["passed    colours", "", "No regression. (1 passed)"]
    assert len(read_history(project / "build/nightly/history.jsonl").entries) == 10


def test_planted_faults_are_each_named_and_a_broken_model_stops_no_other(project):
    write_model(copy_model(project, "inaccurate"), classes=(0, 2, 1))
    write_model(copy_model(project, "stranded"), refused_operator=True)
    write_model(copy_model(project, "swapped"), outputs_swapped=True)
    (copy_model(project, "broken") / "model.tflite").write_bytes(b"not a model")
    with (copy_model(project, "remote") / "recipe.toml").open("a") as recipe:
        recipe.write(f'downloads.weights = {{ url = "http://127.0.0.1:9/weights", sha256 = "{"0" * 64}" }}\n')

    run = regress(project, "--jobs", "2")

    assert run.returncode == 2
    statuses = {name: result["status"] for name, result in results(project / "build/nightly").items()}
    failed = dict.fromkeys(["inaccurate", "stranded", "swapped"], "failed")
    assert statuses == {"broken": "error", "colours": "passed", "remote": "skipped", **failed}
    junit = ElementTree.parse(project / "build/nightly/junit.xml")
    said = {name: " ".join(junit.find(f"testsuite[@name='{name}']//failure").text.split()) for name in failed}
    assert "top-1 (cpu) fell from 100 % to 33.3 %" in said["inaccurate"]
    assert "Weights changed in 1 of the source's 2 layers" in said["inaccurate"]
    assert "CPU operators (predicted) rose from 0" in said["stranded"] and "(GATHER_ND)" in said["stranded"]
    assert "the output order was scores, colour, and is now colour, scores" in said["swapped"]
    assert "left out  remote" in run.stdout


@pytest.fixture
def board(tmp_path, monkeypatch):
    """A real sshd with a double for the Coral, and a user who knows it."""
    (tmp_path / "board").mkdir()
    (tmp_path / ".ssh").mkdir()
    server = Sshd(tmp_path / "board")
    server.set_coral()
    shutil.copy(server.user_key, tmp_path / ".ssh" / "id_ed25519")
    (tmp_path / ".ssh" / "known_hosts").write_text(server.known_hosts_line())
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    yield server
    server.stop()


def test_a_board_slower_than_recorded_fails_and_so_does_a_run_without_it(project, board):
    flags = ("--board", board.address, "--compiler", fake_compiler.install(project / "compiler"))
    assert regress(project, *flags, "--update-baseline").returncode == 0
    file = project / "models/colours/baseline.json"
    baseline = json.loads(file.read_text())
    (latency,) = (figure for figure in baseline["figures"] if figure["name"] == "median latency")
    latency.update(value=latency["value"] / 1000, noise=0)
    file.write_text(json.dumps(baseline))

    slower, unmeasured = regress(project, *flags), regress(project)

    assert (slower.returncode, unmeasured.returncode) == (1, 1)
    assert f"median latency (edgetpu on {latency['device']}) rose from" in " ".join(slower.stdout.split())
    assert board.connections() == 3  # It was timed again before it counted.
    assert all(f"this run had no {means}" in " ".join(unmeasured.stdout.split()) for means in ("board", "compiler"))


def test_a_board_that_cannot_be_used_hides_no_other_finding(project, board):
    write_model(project / "models/colours", classes=(0, 2, 1))
    run = regress(project, "--board", board.address)
    assert run.returncode == 3
    assert "top-1 (cpu) fell" in run.stdout and "not compiled" in run.stdout


def test_two_shards_merged_equal_one_whole_run(project):
    write_model(copy_model(project, "inaccurate"), classes=(0, 2, 1))
    whole = regress(project, "--out", "whole")
    shards = [regress(project, "--shard", f"{index}/2", "--out", f"shards/{index}") for index in (1, 2)]
    merged = regress(project, "--merge", "shards", "--out", "merged")

    assert [run.returncode for run in (whole, *shards, merged)] == [1, 0, 1, 1]
    assert results(project / "merged") == results(project / "whole")
    assert (project / "merged/summary.md").read_text() == (project / "whole/summary.md").read_text()
    assert (project / "merged/builds/inaccurate/report.html").is_file()
    assert len(read_history(project / "merged/history.jsonl").entries) == 2


@pytest.fixture
def stuck(project):
    """A second model, whose build leaves a sign that it has started and then waits."""
    folder = copy_model(project, "stuck")
    code = f"import pathlib, time\ndef samples():\n    pathlib.Path({str(folder / 'started')!r}).touch()\n"
    (folder / "data.py").write_text(code + "    time.sleep(600)\n")
    (folder / "recipe.toml").write_text(RECIPE.replace("../../calibration", "data.py:samples"))
    return folder


def test_a_run_killed_midway_loses_no_history(project, stuck):
    history = project / "build/nightly/history.jsonl"
    assert regress(project, "--folder", "models/colours").returncode == 0
    before = history.read_bytes()
    with subprocess.Popen(COMMAND, cwd=project, start_new_session=True) as run:
        while not (stuck / "started").exists() and run.poll() is None:
            time.sleep(0.05)
        os.killpg(run.pid, signal.SIGKILL)

    assert history.read_bytes().startswith(before)
    assert [entry.model for entry in read_history(history).entries] == ["colours", "colours"]
    assert not (project / "build/nightly/junit.xml").exists()  # The run before must not pass for this one.


def test_a_build_that_hangs_is_given_up(project, stuck):
    run = regress(project, "--folder", stuck, "--timeout", "1")
    assert run.returncode == 3
    assert "did not end within 1 s" in run.stdout


def test_the_pages_of_a_real_build_keep_a_label_named_script_as_text(project):
    (project / "models/colours/names.txt").write_text("<script>\n<script>g\n<script>b\n")
    recipe = RECIPE.replace("data = {", 'data = { class_names = "names.txt",')
    (project / "models/colours/recipe.toml").write_text(recipe)
    regress(project)
    with chromium() as browser, visiting(browser, project / "build/nightly/index.html") as page:
        assert "the class names or their order differ" in page.inner_text("#models")
        page.click("text=Open the build's report")
        assert page.locator(".told dd").first.inner_text().startswith("<script>")
        assert page.locator("script").count() == 2


def test_a_required_compiler_that_is_missing_is_exit_3(project):
    assert regress(project, "--require-compiler").returncode == 3


def test_outside_a_checkout_it_asks_for_a_folder(tmp_path):
    run = regress(tmp_path)
    assert (run.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "--folder" in run.stderr
