"""`deploy`, `rollback` and `benchmark` from the command line, on a real build, to a real sshd."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgetpu_pipeline.board.link import Link
from edgetpu_pipeline.build import build_edgetpu
from edgetpu_pipeline.graph import Builder, Tensor, read_graph, write_graph
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.report import Report
from tests.board.sshd import CORAL_DOUBLE, wait_until
from tests.helpers import fake_compiler
from tests.helpers.requirements import missing, old_python

COLOURS = ("0_red", "1_green", "2_blue")
RECIPE = """
model = "colours.tflite"
task = "classification"
data = {calibration = "calibration", evaluation = "evaluation"}
preprocess = {mean = 0, std = 255}
quantize = {effort = "fast"}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A recipe for a model that names the main colour of a picture."""
    folder, random = tmp_path_factory.mktemp("project") / "colours", np.random.default_rng(0)
    for part in ("calibration", "evaluation"):
        for index in range(24):
            (folder / part / COLOURS[index % 3]).mkdir(parents=True, exist_ok=True)
            pixels = random.integers(0, 120, (8, 8, 3)) + np.eye(3)[index % 3] * random.integers(60, 130)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / part / COLOURS[index % 3] / f"{index}.png")
    builder, image = Builder("colours"), Tensor("image", (1, 8, 8, 3))
    features = builder.conv(image, np.eye(3).reshape(3, 1, 1, 3), activation="RELU")
    pooled = builder.pool("AVERAGE_POOL_2D", features, (8, 8), (1, 1))
    scores = builder.unary("SOFTMAX", builder.dense(pooled, 6 * np.eye(3)), Tensor("scores", (1, 3)), beta=1.0)
    (folder / "colours.tflite").write_bytes(write_graph(builder.graph([image], [scores])))
    (folder / "recipe.toml").write_text(RECIPE)
    return folder


def built(project, out, outcome="compile", **keys):
    compiler = fake_compiler.install(out.with_name("compiler"), outcome)
    build_edgetpu(Recipe.load(project, {"output.folder": out, "compiler.path": compiler, **keys}))
    return out


@pytest.fixture(scope="module")
def pristine_build(project):
    return built(project, project.parent / "out")


@pytest.fixture
def build(pristine_build, tmp_path):
    return shutil.copytree(pristine_build, tmp_path / "build")


@pytest.fixture
def deploy(cli, sshd, build):
    return lambda *flags, board=sshd: cli("deploy", "--out", build, "--board", board.address, *flags)


@pytest.fixture
def folder(sshd):
    return sshd.home / "edgetpu" / "colours"


@pytest.fixture(scope="module")
def first_release():
    return {}


@pytest.fixture
def old_release(deploy, folder, first_release, tmp_path_factory):
    """Release 0001 is live; and after the test it must still be, alone and whole."""
    if first_release:
        shutil.copytree(first_release["folder"], folder, symlinks=True)
    else:
        assert deploy()[0] == 0
        first_release["folder"] = shutil.copytree(folder, tmp_path_factory.mktemp("first") / "copy", symlinks=True)
    yield
    wait_until(lambda: not (folder / "incoming").exists() and len(list(folder.glob("releases/*"))) == 1)
    assert (folder / "current").readlink() == Path("releases/0001")
    assert subprocess.run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=folder / "current").returncode == 0


@pytest.fixture
def before_call(monkeypatch):
    """Arranges for `action(arguments)` to run just before the host first calls `method` on the board."""

    def arrange(method, action):
        pending, real = [action], Link.call

        def call(link, name, /, **arguments):
            if name == method and pending:
                pending.pop()(arguments)
            return real(link, name, **arguments)

        monkeypatch.setattr(Link, "call", call)
        return pending

    return arrange


@pytest.mark.slow
def test_a_deploy_to_a_boards_own_python_and_a_rollback(deploy, cli, sshd, build, folder):
    assert deploy()[0] == 0
    code, printed = deploy("--python", old_python("2.5"), "--max-latency-ms", 1000, "--runs", 5)
    assert code == 0 and "Release 0002 is live" in printed, printed

    run = Report.load(folder / "current").device
    assert run == Report.load(build).device
    assert run.versions["python"].startswith("3.7.") and run.versions["numpy"].startswith("1.16.")
    assert (run.provenance, run.latency.runs, run.latency.p99.provenance) == ("edgetpu", 5, "edgetpu")
    assert (run.accuracy.samples, run.accuracy.metrics[0].built.value) == (24, 100)
    assert {gate.status for gate in run.gates} == {"passed"} and "parity" in [gate.name for gate in run.gates]
    manifest = json.loads((folder / "current/model.json").read_text())
    assert (folder / "current" / manifest["labels"]).read_text().split() == list(COLOURS)

    assert cli("rollback", "--out", build, "--board", sshd.address)[0] == 0
    assert (folder / "current").readlink() == Path("releases/0001")


def test_a_deploy_builds_what_is_not_built_and_names_stay_text(cli, sshd, project, tmp_path):
    name = """my "net" it's $(touch hacked) `touch hacked`; é"""
    recipe = shutil.copytree(project, tmp_path / name)
    flags = ["--out", tmp_path / "out", "--compiler", fake_compiler.install(tmp_path / "compiler")]
    code, printed = cli("deploy", "--recipe", recipe, *flags, "--board", sshd.address, "--folder", f"a b/{name}")
    assert code == 0, printed
    assert (sshd.home / "a b" / name / "current" / f"{name}_quant_edgetpu.tflite").is_file()
    assert [path.name for path in sshd.home.iterdir()] == ["a b"]


def test_flags_that_only_the_build_was_given_still_count(cli, project, build):
    code, printed = cli("benchmark", "--model", project / "colours.tflite", "--out", build, "--device", "cpu")
    assert code == 0, printed
    assert Report.load(build).device.accuracy.outputs[0].sqnr.value > 25


def test_a_build_made_with_other_settings_is_not_passed_off_as_this_one(cli, project, build):
    code, printed = cli("benchmark", "--recipe", project, "--out", build, "--mean", 127)
    assert code == 2 and "another preprocess.mean" in printed


def spoil_report(**fields):
    def spoil(build):
        stored = json.loads((build / "report.json").read_text())
        for section, changes in fields.items():
            (stored[section][0] if section == "gates" else stored[section]).update(changes)
        (build / "report.json").write_text(json.dumps(stored))

    return spoil


@pytest.mark.parametrize(
    ("spoil", "code", "words"),
    [
        (spoil_report(compilation={"status": "no_compiler"}), 3, "is not compiled"),
        (spoil_report(gates={"status": "failed"}), 1, "its build failed"),
        (lambda build: (build / "colours_quant_edgetpu.tflite").write_bytes(b"other"), 2, "has changed"),
        (lambda build: (build / "colours_quant_edgetpu.tflite").unlink(), 2, "is missing"),
        (lambda build: (build / "report.json").unlink(), 2, "no build in"),
    ],
)
def test_a_bad_build_is_refused_before_anything_connects(deploy, sshd, build, spoil, code, words):
    spoil(build)
    before, (exit_code, printed) = sshd.connections(), deploy()
    assert (exit_code, sshd.connections()) == (code, before) and words in printed


@pytest.mark.parametrize("task", ["deploy", "rollback"])
def test_there_is_no_default_board(cli, sshd, build, task):
    spoil_report(recipe={"board": {"host": sshd.address}})(build)
    code, printed = cli(task, "--out", build)
    assert code == 2 and "No board is named" in printed


STEPS = ["open", "survey", "begin", "append", "verify", "stop", "load", "time", "run", "activate", "commit"]


@pytest.mark.parametrize("step", STEPS)
def test_a_cut_connection_leaves_the_old_release_live_and_running(old_release, deploy, sshd, relay, before_call, step):
    state = sshd.home / "running"
    state.write_text("releases/0001\n")
    pending = before_call(step, lambda _: relay.cut())
    commands = ["--stop", ": > running", "--restart", "readlink edgetpu/colours/current > running"]
    code, printed = deploy(*commands, board=relay)
    assert code == 3 and "was lost" in printed and not pending
    wait_until(lambda: state.read_text() == "releases/0001\n")


def test_a_corrupted_upload_is_caught(old_release, deploy, before_call):
    before_call("append", lambda arguments: arguments.update(content=b"\0" + arguments["content"][1:]))
    code, printed = deploy()
    assert code == 3 and "corrupted" in printed and "0001 stays live" in printed


@pytest.fixture
def small_disk(sshd):
    disk = sshd.home / "edgetpu"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], capture_output=True).returncode:
        missing("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize(
    ("step", "words"), [("open", "disk is full"), ("append", "No space left"), ("activate", "No space")]
)
def test_a_full_disk_leaves_the_old_release_live(small_disk, old_release, deploy, before_call, step, words):
    before_call(step, lambda _: (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free)))
    code, printed = deploy()
    assert code == 3 and words in printed


@pytest.mark.parametrize(
    ("coral", "flags", "gates"),
    [("miscompiled", [], {"accuracy_drop", "parity"}), ("slow", ["--max-latency-ms", 10, "--runs", 5], {"latency"})],
)
def test_a_failed_check_keeps_the_old_release_and_saves_its_figures(
    old_release, deploy, sshd, build, coral, flags, gates
):
    sshd.set_coral(fault=coral)
    code, printed = deploy(*flags)
    assert code == 1 and "0001 stays live" in printed
    assert {gate.name for gate in Report.load(build).device.gates if gate.status == "failed"} == gates


@pytest.mark.parametrize(
    ("coral", "words"),
    [
        ({"fault": "no_library"}, "Install libedgetpu1-std"),
        ({"fault": "no_library", "pycoral": False}, "Install libedgetpu1-std"),
        ({"runtime": 13}, "--min-runtime-version 13"),
        ({"fault": "mismatch"}, "from one release"),
        ({"fault": "numpy_2"}, "built for NumPy 1"),
        ({"fault": "segfault"}, "crashed on"),
        ({"fault": "segfault", "pycoral": False}, f"tflite_runtime 2.5.0.post1 ({CORAL_DOUBLE}"),
        ({"fault": "unplugged"}, "Check the cable"),
    ],
)
def test_a_boards_failures_are_told_apart(old_release, deploy, sshd, coral, words):
    sshd.set_coral(**coral)
    code, printed = deploy()
    assert code == 3 and words in printed and "Traceback" not in printed


def test_a_runner_that_hangs_is_given_up_on(old_release, deploy, sshd, before_call, tmp_path, monkeypatch):
    before_call("verify", lambda _: monkeypatch.setattr("edgetpu_pipeline.board.link.SILENCE_SECONDS", 4))
    sshd.set_coral(fault="hang", calls=str(tmp_path / "calls"))
    before_call("time", lambda arguments: arguments.update(patience=-118))  # Of 120 s, that leaves 2.
    code, printed = deploy()
    assert code == 3 and "it hangs" in printed
    wait_until(lambda: "hanging" in (tmp_path / "calls").read_text())
    runner = Path("/proc", (tmp_path / "calls").read_text().split()[-1])
    wait_until(lambda: not runner.exists() or "zombie" in (runner / "status").read_text())


def test_last_bit_differences_pass_without_pycoral_on_the_chosen_device(deploy, sshd, tmp_path):
    sshd.set_coral(fault="jitter", pycoral=False, devices=["pci", "usb", "usb"], calls=str(tmp_path / "calls"))
    assert deploy("--device", "usb:1")[0] == 0
    assert set((tmp_path / "calls").read_text().splitlines()) == {"delegate usb:1", "reset 2-3"}


def test_segments_run_through_the_pipeline_on_a_coral_each(cli, sshd, project, tmp_path):
    sshd.set_coral(devices=["usb", "usb"], calls=str(tmp_path / "calls"))
    out = built(project, tmp_path / "out", **{"compiler.segments": 2})
    code, printed = cli("deploy", "--out", out, "--board", sshd.address)
    assert code == 0, printed
    assert {"pipeline of 2", "on 2-1 and 2-2"} <= set((tmp_path / "calls").read_text().splitlines())
    code, printed = cli("deploy", "--out", out, "--board", sshd.address, "--device", "usb:0,:0")
    assert code == 3 and "none is left for ':0'" in printed


def test_segments_are_refused_where_the_application_loads_one_file(cli, project, tmp_path):
    code, printed = cli("build-edgetpu", "--recipe", project, "--out", tmp_path, "--segments", 2, "--for", "pycoral")
    assert code == 2 and "loaded from one file" in printed and not list(tmp_path.glob("*.tflite"))


def test_segments_are_refused_with_outputs_that_pycoral_cannot_return(cli, project, tmp_path):
    source, builder = read_graph((project / "colours.tflite").read_bytes()), Builder("best")
    best = Tensor("best", (1,), "int32")
    builder.append("ARG_MAX", [source.outputs[0], builder.constant(1, "int32")], [best], output_type="int32")
    model = source.but(operators=(*source.operators, *builder.operators), outputs=(best,))
    (tmp_path / "best.tflite").write_bytes(write_graph(model))
    flags = ["--model", tmp_path / "best.tflite", "--out", tmp_path / "out", "--segments", 2, "--tail", "inline"]
    code, printed = cli("build-edgetpu", "--recipe", project, *flags)
    assert code == 2 and "only 8-bit outputs" in printed, printed


def test_a_stick_is_not_opened_before_the_application_has_stopped(deploy, sshd, tmp_path):
    calls = tmp_path / "calls"
    sshd.set_coral(calls=str(calls))
    assert deploy("--stop", f"echo stop >> {calls}", "--restart", "true")[0] == 0
    assert [call for call in calls.read_text().splitlines() if call in ("stop", "reset 2-1")] == ["stop", "reset 2-1"]


def test_a_benchmark_on_a_board_writes_nothing_there(cli, sshd, build):
    assert cli("benchmark", "--out", build, "--board", sshd.address, "--skip-accuracy")[0] == 0
    run = Report.load(build).device
    assert (run.provenance, run.accuracy, list(sshd.home.iterdir())) == ("edgetpu", None, [])
    assert {gate.name: gate.status for gate in run.gates}["accuracy_drop"] == "not_checked"


@pytest.mark.parametrize(
    ("devices", "provenance", "latency"), [(["usb"], "edgetpu", "passed"), ([], "cpu", "not_checked")]
)
def test_a_benchmark_here_uses_a_coral_or_else_the_cpu(cli, build, tmp_path, monkeypatch, devices, provenance, latency):
    (tmp_path / "coral.json").write_text(json.dumps({"devices": devices}))
    monkeypatch.setenv("CORAL_DOUBLE", str(tmp_path / "coral.json"))
    monkeypatch.setenv("PYTHONPATH", str(CORAL_DOUBLE))
    assert cli("benchmark", "--out", build, "--max-latency-ms", 1000, "--python", sys.executable)[0] == 0
    run = Report.load(build).device
    assert {run.provenance, run.latency.p50.provenance, run.accuracy.metrics[0].built.provenance} == {provenance}
    assert {gate.name: gate.status for gate in run.gates}["latency"] == latency
