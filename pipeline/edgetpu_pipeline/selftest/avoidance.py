"""What a build does with the selftest's findings: it avoids the faulty forms, and fails on those that remain."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from edgetpu_pipeline.edgetpu.compiler.retry import Remedy
from edgetpu_pipeline.edgetpu.target.hosts import HOSTS
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.evaluate.gates import judged
from edgetpu_pipeline.graph import Graph, Operator
from edgetpu_pipeline.records.base import Figure, Gate, Notice
from edgetpu_pipeline.records.compilation import Compilation
from edgetpu_pipeline.records.compiler_log import CompilerLog
from edgetpu_pipeline.records.selftest import Selftest
from edgetpu_pipeline.rewrites.engine import Rewritten
from edgetpu_pipeline.rewrites.second_forms import avoiding
from edgetpu_pipeline.selftest.findings import Findings
from edgetpu_pipeline.support.wording import counted, listed

_FORMS_NAMED = 3


def without_faulty_forms(graph: Graph, selftest: Selftest | None, target: Target) -> Rewritten:
    if selftest is None:
        return Rewritten(graph)
    findings = Findings(selftest)
    result = avoiding(graph, findings.is_faulty, target)
    left = {(op.origin, op.kind) for op in result.graph.operators if findings.is_faulty(op)}
    gone = [op for op in graph.operators if findings.is_faulty(op) and (op.origin, op.kind) not in left]
    if not gone:
        return result
    message = f"The build used a second form for {counted(len(gone), 'operator')}. {_faults(gone, findings)}"
    return Rewritten(
        result.graph, result.applied, notices=(Notice(code="form_avoided", message=message, level="info"),)
    )


def guarded_remedies(remedies: Sequence[Remedy], selftest: Selftest | None, target: Target) -> Sequence[Remedy]:
    """The compile retry's remedies simplify the graph, which could bring a faulty form back."""
    return [partial(_guarded, remedy, selftest, target) for remedy in remedies] if selftest else remedies


def _guarded(remedy: Remedy, selftest: Selftest, target: Target, graph: Graph, log: CompilerLog) -> Graph | None:
    changed = remedy(graph, log)
    return without_faulty_forms(changed, selftest, target).graph if changed else None


def selftest_gate(graph: Graph, selftest: Selftest | None, falls_short: bool) -> Gate | None:
    """Judges the shipped graph, if the selftest found any fault.

    A refused form counts only if the model's own compilation `falls_short`, since that is the better evidence.
    """
    if selftest is None or not selftest.found_faults:
        return None
    findings = Findings(selftest)
    wrong = [op for op in graph.operators if findings.miscomputed(op)]
    faulty = wrong or [op for op in graph.operators if falls_short and findings.refused(op)]
    figure = Figure(value=len(faulty), unit="operators", provenance="edgetpu" if wrong else "compiler")
    if not faulty:
        return judged("selftest", True, figure, 0, "No form that failed the selftest affects this model.", "")
    message = f"{_faults(faulty, findings)} The build has no second form that works here."
    remedy = (
        f"Replace the layer {faulty[0].origin}, or end the body before it with --tail-from. "
        "If the compiler, the runtime or the Coral has changed since, run `edgetpu-pipeline selftest` again."
    )
    return judged("selftest", False, figure, 0, message, remedy)


def selftest_notices(selftest: Selftest | None, compilation: Compilation) -> Iterator[Notice]:
    if selftest is None:
        return
    if correction := selftest.correction:
        models, host = counted(correction.measurements, "model"), HOSTS[correction.host].name
        message = f"The estimate for a {host} is calibrated by {models} that `selftest` timed on the Edge TPU."
        yield Notice(code="estimate_calibrated", message=message, level="info")
    tested = selftest.versions.get("edgetpu_compiler")
    if compilation.compiler_version not in (None, tested):
        message = f"The selftest's findings are from compiler {tested}, and this is {compilation.compiler_version}."
        yield Notice(code="selftest_outdated", message=message, remedy="Run `edgetpu-pipeline selftest` again.")


def _faults(operators: Iterable[Operator], findings: Findings) -> str:
    layers: dict[str, dict[str, None]] = {}
    for op in operators:
        if probe := findings.miscomputed(op) or findings.refused(op):
            fault = "the Coral miscompute" if probe.is_miscomputed else "the compiler refuse"
            layers.setdefault(f"`selftest` saw {fault} {probe.form}", {})[op.origin] = None
    sentences = [f"{fault} (in {listed(names, most=2)})." for fault, names in layers.items()]
    more = len(sentences) - _FORMS_NAMED
    return " ".join(sentences[:_FORMS_NAMED]) + (f" So it did for {counted(more, 'more form')}." if more > 0 else "")
