import subprocess
import sys

import pytest

from edgetpu_pipeline.records.compilation import Compilation
from edgetpu_pipeline.records.device import Parity
from edgetpu_pipeline.report.highlights import highlights
from edgetpu_pipeline.report.html import render_report
from edgetpu_pipeline.report.verdict import all_gates, headline, next_steps
from edgetpu_pipeline.support import wording
from tests.helpers.reports import COMMAND, changed, compiled, device_run, figure, gate, mapping, report

CRASHED = Compilation(status="failed", command=COMMAND, cause="It crashed.", remedy="Try a smaller input.")
INACCURATE = gate("accuracy_drop", "failed", remedy="Run diagnose.")
SLOW = gate("latency", "failed", remedy="Use USB 3.")


@pytest.mark.parametrize(
    ("fields", "verdict", "first_step"),
    [
        ({}, "Passed its gates, but not compiled yet.", "install-compiler"),
        ({"compilation": compiled()}, "Passed its gates, compiled and ready to deploy.", "deploy"),
        ({"compilation": compiled(), "device": device_run()}, "checked on the Edge TPU.", "deploy"),
        ({"compilation": compiled(), "device": device_run(provenance="cpu")}, "ready to deploy.", "deploy"),
        ({"compilation": compiled(), "device": device_run(gates=(SLOW,))}, "Failed the latency gate.", "Use USB 3."),
        ({"passed": False, "gates": (INACCURATE,)}, "Failed the accuracy drop gate.", "Run diagnose."),
        ({"passed": False, "compilation": CRASHED}, "the compiler failed.", "It crashed. Try a smaller input."),
        ({"passed": False, "compilation": CRASHED, "gates": (INACCURATE,)}, "and did not compile.", "It crashed."),
        ({"passed": False}, "the compiler is required, and there is none.", "install-compiler"),
    ],
)
def test_the_verdict_and_the_first_step_fit_the_build(fields, verdict, first_step):
    assert headline(report(**fields)).endswith(verdict)
    assert first_step in next_steps(report(**fields))[0]


def test_an_uncompiled_build_gives_the_command_that_finishes_it():
    assert f"`{COMMAND}`" in next_steps(report())[1]


def test_the_devices_gate_replaces_the_one_that_the_build_could_not_check():
    gates = all_gates(report(device=device_run(gates=(SLOW,))))
    assert [gate.status for gate in gates if gate.name == "latency"] == ["failed"]


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (91.44, "%", "91.4 %"),
        (0.0312, "", "0.031"),
        (1, "operators", "1 operator"),
        (1, "ms", "1 ms"),
        (0, "bytes", "0 B"),
        (7_980_000, "bytes", "7.61 MiB"),
        (569_000_000, "MACs", "569 M MACs"),
    ],
)
def test_amounts_read_well(value, unit, text):
    assert wording.amount(value, unit) == text


def test_parity_and_the_tails_latency_are_shown():
    steps = figure(3, "steps", "edgetpu")
    parity = Parity(output="scores", samples=8, difference=steps, cpu_spread=figure(1, "steps"), limit=8)
    run = changed(device_run(), parity=(parity,), tail_latency=device_run(p50=7.5, provenance="cpu").latency)
    page = render_report(report(device=run))
    assert "3 LSB" in page and "7.50 ms" in page


def test_the_tile_of_cpu_operators_leaves_out_an_inline_tail_as_the_gate_does():
    *body, last = (whole := mapping()).operators
    with_tail = changed(whole, operators=(*body, changed(last, expected_on_cpu=True)))
    tile = highlights(report(mapping=with_tail, compilation=compiled(cpu_operators=1)))[1]
    assert tile.value == "0" and "besides 1 of post-processing" in tile.detail


def test_a_name_that_is_not_unicode_can_still_be_written():
    assert b"caf?" in render_report(report().model_copy(update={"name": "caf\udce9"})).encode()


def test_rendering_loads_nothing_heavy():
    code = "import sys, edgetpu_pipeline.report.html; print({'numpy', 'PIL', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
