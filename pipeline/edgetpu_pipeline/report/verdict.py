"""Says in one line how a build went, and what to do next."""

import shlex
from collections.abc import Iterator
from typing import Literal

from edgetpu_pipeline.records.base import Gate
from edgetpu_pipeline.records.report import Report
from edgetpu_pipeline.support.wording import listed, spaced

Outcome = Literal["failed", "unverified", "not_compiled", "passed"]


def all_gates(report: Report) -> tuple[Gate, ...]:
    """Return the build's gates, then the device's. A device's gate replaces one that the build could not check."""
    on_device = report.device.gates if report.device else ()
    superseded = {gate.name for gate in on_device}
    kept = (gate for gate in report.gates if gate.status != "not_checked" or gate.name not in superseded)
    return (*kept, *on_device, *filter(None, [report.device_failure]))


def failed_gates(report: Report) -> tuple[Gate, ...]:
    return tuple(gate for gate in all_gates(report) if gate.status == "failed")


def unverified_accuracy(report: Report) -> Gate | None:
    """Return the gate on accuracy, if neither the build nor a device could check it."""
    gates = [gate for gate in all_gates(report) if gate.name == "accuracy_drop"]
    return gates[0] if gates and all(gate.status == "not_checked" for gate in gates) else None


def ran_on_edgetpu(report: Report) -> bool:
    return report.device is not None and report.device.provenance == "edgetpu"


def outcome(report: Report) -> Outcome:
    if not report.passed or failed_gates(report):
        return "failed"
    if unverified_accuracy(report):
        return "unverified"
    return "passed" if report.compiled else "not_compiled"


def headline(report: Report) -> str:
    """Return the verdict, without the model's name."""
    if outcome(report) == "failed":
        return _failure(report)
    return _success(report) + (" Its accuracy was not verified." if unverified_accuracy(report) else "")


def _success(report: Report) -> str:
    if not report.compiled:
        return "Passed its gates, but not compiled yet."
    if ran_on_edgetpu(report):
        return "Passed its gates, and checked on the Edge TPU."
    return "Passed its gates, compiled and ready to deploy."


def _failure(report: Report) -> str:
    names = list(dict.fromkeys(spaced(gate.name) for gate in failed_gates(report)))
    gates = f"Failed the {listed(names)} gate{'s' if len(names) > 1 else ''}"
    if report.compiled or (names and report.compilation.status == "no_compiler"):
        return f"{gates}."
    if report.compilation.status == "no_compiler":
        return "Failed: the compiler is required, and there is none."
    return f"{gates}, and did not compile." if names else "Quantized, but the compiler failed."


def next_steps(report: Report) -> tuple[str, ...]:
    """List what to do, most urgent first. Commands are between backticks."""
    steps = _remedies(report) if outcome(report) == "failed" else _finishing(report)
    return tuple(dict.fromkeys(step for step in steps if step))


def _remedies(report: Report) -> Iterator[str]:
    if report.compilation.status == "failed":
        yield f"{report.compilation.cause} {report.compilation.remedy}".strip()
    for gate in failed_gates(report):
        yield gate.remedy or gate.message
    if report.compilation.status == "no_compiler" and not failed_gates(report):
        yield from _compiling(report)


def _finishing(report: Report) -> Iterator[str]:
    if (gate := unverified_accuracy(report)) and gate.remedy:
        yield f"Verify its accuracy. {gate.remedy}"
    deploy = f"`edgetpu-pipeline deploy --out {_folder(report)} --board USER@HOST`, or with `--local` on this machine"
    if not report.compiled:
        yield from _compiling(report)
    elif ran_on_edgetpu(report):
        yield f"If it is not live yet: {deploy}"
    else:
        yield f"Check it on a Coral, and make it live there: {deploy}"


def _compiling(report: Report) -> Iterator[str]:
    yield "Install the compiler with `edgetpu-pipeline install-compiler`, then build again."
    yield f"Or compile it elsewhere, such as on Colab (see docs/compiler.md): `{report.compilation.command}`"
    segments = report.recipe.get("compiler", {}).get("segments", 1)
    result = f"{report.name}_quant{f'_segment_0_of_{segments}' if segments != 1 else ''}_edgetpu.tflite"
    yield f"Then bring the result back: `edgetpu-pipeline adopt {shlex.quote(result)} --out {_folder(report)}`"


def _folder(report: Report) -> str:
    return shlex.quote(str(report.recipe.get("output", {}).get("folder") or f"build/{report.name}"))
