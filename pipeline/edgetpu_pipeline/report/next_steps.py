"""What to do after a build, most urgent first. Commands stand between backticks."""

import shlex
from collections.abc import Iterator

from edgetpu_pipeline.records.report import Report
from edgetpu_pipeline.report.verdict import failed_gates, outcome, ran_on_edgetpu


def next_steps(report: Report) -> tuple[str, ...]:
    steps = _mending(report) if outcome(report) == "failed" else _finishing(report)
    return tuple(dict.fromkeys(step for step in steps if step))


def _mending(report: Report) -> Iterator[str]:
    if report.compilation.status == "failed":
        yield f"{report.compilation.cause} {report.compilation.remedy}".strip()
    for gate in failed_gates(report):
        yield gate.remedy or gate.message
    if report.compilation.status == "no_compiler" and not failed_gates(report):
        yield from _compiling(report)


def _finishing(report: Report) -> Iterator[str]:
    folder = report.recipe.get("output", {}).get("folder") or f"build/{report.name}"
    deploy = f"`edgetpu-pipeline deploy --out {shlex.quote(str(folder))} --board USER@HOST`"
    if not report.compiled:
        yield from _compiling(report)
    elif ran_on_edgetpu(report):
        yield f"If it is not live yet: {deploy}"
    else:
        yield f"Check it on a Coral, and make it live there: {deploy}"


def _compiling(report: Report) -> Iterator[str]:
    yield "Install the compiler with `edgetpu-pipeline install-compiler`, then build again."
    yield f"Or, where the compiler is installed, run this in the build's folder: `{report.compilation.command}`"
