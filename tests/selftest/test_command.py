"""`selftest` and the builds after it, with doubles that refuse or miscompute a form."""

import getpass
import json
import socket
from pathlib import Path

import numpy as np
import pytest

from edgetpu_pipeline import Recipe, Report, build_edgetpu
from edgetpu_pipeline.commands.reuse import ensure_built
from edgetpu_pipeline.edgetpu.target.forms import form_of
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Builder, Tensor, load_graph, write_graph
from edgetpu_pipeline.records.selftest import ProbeResult, Selftest
from edgetpu_pipeline.selftest.findings import Findings, load_selftest, save_selftest, selftest_file
from edgetpu_pipeline.selftest.models import ProbeBuilder
from edgetpu_pipeline.support.demo import demo_recipe
from edgetpu_pipeline.support.files import CACHE_VARIABLE
from tests.board.conftest import home, running_sshd, sshd  # noqa: F401
from tests.board.sshd import CORAL_DOUBLE
from tests.helpers import fake_compiler

DEMO_FORMS = {
    "shifted_relu6": "int8 ADD of a constant, with a fused RELU6",
    "channel_gate": "int8 MUL by a computed 1x1xC",
    "one_pixel": "int8 CONV_2D on a 1x1 map",
}


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """A cache of its own, so that no other test sees the findings, and a Coral that works."""
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(CORAL_DOUBLE))
    monkeypatch.setenv("CORAL_DOUBLE", str(tmp_path / "coral.json"))
    monkeypatch.setenv("EDGETPU_COMPILER", str(fake_compiler.install(tmp_path / "compiler")))
    (tmp_path / "coral.json").write_text("{}")


@pytest.fixture
def gated(project):
    """The small project, with a model that has the demo's three forms."""
    new, image = Builder("block"), Tensor("image", (1, 16, 16, 3))
    x = new.unary("HARD_SWISH", new.conv(image, 2 * np.eye(3)[:, None, None, :], stride=(3, 3)))
    gate = new.unary("LOGISTIC", new.conv(new.reduce("MEAN", x, (1, 2)), np.eye(3)[:, None, None, :]))
    scores = new.reduce("MEAN", new.binary("MUL", x, gate), (1, 2), False, Tensor("scores", (1, 3)))
    (project / "colours.tflite").write_bytes(write_graph(new.graph([image], [scores])))
    return Recipe.load(project / "recipe.toml", {"quantize.effort": "fast"})


def shipped_forms(recipe):
    return {str(form_of(op)) for op in load_graph(recipe.out / f"{recipe.name}_quant.tflite").operators}


def notices(report):
    return {notice.code: notice.message for notice in report.notices}


def failed(report):
    return {gate.name: gate.message for gate in report.gates if gate.status == "failed"}


def result(form, elements=1024, **found):
    return ProbeResult(**{"form": form, "elements": elements, "predicted": "maps", "compiled": "maps", **found})


def findings_of(*results):
    return Selftest(created="2026-01-01", versions={"edgetpu_compiler": fake_compiler.LAST_VERSION}, probes=results)


def check_named_and_avoided(cli, folder, recipe, pattern, fault):
    form = DEMO_FORMS[pattern]
    assert build_edgetpu(recipe).passed and form in shipped_forms(recipe)
    fake_compiler.install(folder / "compiler", **{fault: [pattern]})
    code, printed = cli("selftest", "--only", form.replace("int8", "INT8"))
    verdict = {"refuse": "Refused", "fails_on": "Failed to compile", "miscompiles": "Miscomputed"}[fault]
    assert code == 1 and f"{verdict}: {form} (" in printed
    report = build_edgetpu(recipe)
    assert report.passed and len(report.compilation.attempts) == 1
    assert form in notices(report)["form_avoided"] and form not in shipped_forms(recipe)
    graph = load_graph(recipe.out / f"{recipe.name}_quant.tflite")
    assert not any(map(fake_compiler.PATTERNS[pattern], graph.operators))


@pytest.mark.parametrize(
    ("pattern", "fault"),
    [("channel_gate", "miscompiles"), pytest.param("one_pixel", "fails_on", marks=pytest.mark.full_size)],
)
def test_a_faulty_form_is_named_and_the_next_build_avoids_it(cli, tmp_path, gated, pattern, fault):
    check_named_and_avoided(cli, tmp_path, gated, pattern, fault)


@pytest.mark.full_size
def test_the_demo_passes_whichever_of_its_three_forms_is_refused_or_miscomputed(cli, tmp_path):
    recipe = Recipe.load(demo_recipe(), {"quantize.effort": "fast", "output.folder": tmp_path / "out"})
    for pattern in DEMO_FORMS:
        for fault in ("refuse", "miscompiles"):
            selftest_file().unlink(missing_ok=True)
            fake_compiler.install(tmp_path / "compiler")
            check_named_and_avoided(cli, tmp_path, recipe, pattern, fault)


@pytest.mark.parametrize("fault", ["refuse", "fails_on"])
def test_with_no_selftest_the_retry_falls_back_to_the_second_forms(tmp_path, gated, fault):
    fake_compiler.install(tmp_path / "compiler", **{fault: list(DEMO_FORMS)})
    report = build_edgetpu(gated)
    assert report.passed and report.compilation.cpu_operators.value == 0
    assert shipped_forms(gated).isdisjoint(DEMO_FORMS.values())


def test_a_miscomputed_form_with_no_second_form_fails_even_a_build_that_was_reused(gated):
    assert ensure_built(gated).passed
    save_selftest(findings_of(result("int8 LOGISTIC", computed="wrong")), selftest_file())
    report = ensure_built(gated)
    assert not report.passed and not Report.load(gated.out).passed
    assert list(failed(report)) == ["selftest"]
    assert "saw the Coral miscompute int8 LOGISTIC (in " in failed(report)["selftest"]


def test_a_refused_form_with_no_second_form_is_named_only_if_the_model_is_refused_too(tmp_path, gated):
    save_selftest(findings_of(result("int8 LOGISTIC", compiled="refused")), selftest_file())
    assert build_edgetpu(gated).passed
    fake_compiler.install(tmp_path / "compiler", refuse=["LOGISTIC"])
    save_selftest(findings_of(result("int8 LOGISTIC", compiled="refused", reason="new")), selftest_file())
    assert "saw the compiler refuse int8 LOGISTIC" in failed(build_edgetpu(gated))["selftest"]


def test_an_operator_is_judged_by_the_closest_form_and_the_sizes_next_to_its_own():
    findings = Findings(
        findings_of(
            result("int8 CONV_2D", 1024, computed="right"),
            result("int8 CONV_2D", 4096, computed="wrong"),
            result("int8 CONV_2D with a stride", computed="right"),
            result("int8 CONV_2D with dilation", compiled="refused"),
        )
    )

    def is_miscomputed(side, dtype="int8", **options):
        new = ProbeBuilder(dtype)
        new.layer(new.input((1, side, side, 16)), **options)
        return findings.miscomputed(new.operators[0]) is not None

    assert [is_miscomputed(side) for side in (4, 8, 9, 16, 32)] == [False, False, True, True, True]
    assert is_miscomputed(16, activation="RELU") and is_miscomputed(16, dilation=(2, 2))
    assert not is_miscomputed(16, stride=(2, 2)) and not is_miscomputed(16, "uint8")


def test_a_form_that_crashes_the_coral_counts_and_a_run_with_no_coral_keeps_that(cli, tmp_path):
    (tmp_path / "coral.json").write_text(json.dumps({"fault": "segfault", "only_with": "RSQRT"}))
    code, printed = cli("selftest", "--local", "--only", "RSQRT")
    assert code == 1 and "int8 RSQRT (1,024 elements) compiles, but fails or hangs on the Coral" in printed
    (tmp_path / "coral.json").write_text(json.dumps({"devices": []}))
    code, printed = cli("selftest", "--only", "RSQRT")
    assert code == 0 and "Nothing was run on a Coral" in printed
    assert [probe.computed for probe in load_selftest().probes] == ["crashed"]


def test_a_coral_that_runs_nothing_is_no_fault_of_a_form(cli, tmp_path):
    (tmp_path / "coral.json").write_text(json.dumps({"fault": "unplugged"}))
    assert cli("selftest", "--local", "--only", "RSQRT")[0] == 3
    assert load_selftest() is None


@pytest.mark.full_size
def test_a_boards_times_calibrate_the_estimate_and_the_file_is_private(cli, tmp_path, sshd, gated):  # noqa: F811
    before = build_edgetpu(gated).cost.latency[0]
    sshd.set_coral(fault="slow")  # 20 ms more for each inference.
    code, printed = cli("selftest", "--board", sshd.address, "--only", "timing", "--only", "RSQRT", "--out", "copy")
    assert code == 0 and "1 of 1 gave the CPU's answers" in printed
    text = Path("copy/selftest.json").read_text()
    assert text == selftest_file().read_text()
    private = ("127.0.0.1", "/", f'"{getpass.getuser()}', socket.gethostname())
    assert [word for word in private if word in text] == []
    report = build_edgetpu(gated)
    (after,) = (each for each in report.cost.latency if each.corrected_from == 6)
    assert after.typical.value > 10 * before.typical.value and "estimate_calibrated" in notices(report)


def test_without_a_compiler_it_exits_with_3(cli, monkeypatch):
    monkeypatch.delenv("EDGETPU_COMPILER")
    monkeypatch.setenv("PATH", "")
    code, printed = cli("selftest")
    assert code == 3 and "install-compiler" in printed and not selftest_file().exists()


@pytest.mark.parametrize("flags", [("--only", "CONV_3D"), ("--device", "cpu"), ("--local", "--board", "127.0.0.1")])
def test_bad_flags_exit_with_2(cli, flags):
    assert cli("selftest", *flags)[0] == 2


@pytest.mark.parametrize("content", [b"", b"\xff", b'{"format_version": 2}'])
def test_a_damaged_file_stops_a_build(gated, content):
    selftest_file().parent.mkdir(exist_ok=True)
    selftest_file().write_bytes(content)
    with pytest.raises(InputError, match="is damaged"):
        build_edgetpu(gated)
