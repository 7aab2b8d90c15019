"""Picks the view for what was inspected. Those of a compiled model and of a log are here."""

from collections import Counter
from pathlib import Path

from rich.console import Group, RenderableType
from rich.text import Text

from edgetpu_pipeline.edgetpu.inspection import Inspection
from edgetpu_pipeline.records.compiler_log import STRANDED, CompilerLog, Explanation, LoggedModel
from edgetpu_pipeline.records.mapping import CompiledInspection, ModelInspection
from edgetpu_pipeline.report.inspect import parts
from edgetpu_pipeline.report.inspect.model import model_view
from edgetpu_pipeline.report.inspect.parts import BAD, DOUBTFUL, GOOD, QUIET, Row, text
from edgetpu_pipeline.support.wording import byte_size, counted

_LINES_SHOWN = 5
_LINE_LENGTH = 200


def inspection_view(found: Inspection, path: Path, every_operator: bool = False) -> RenderableType:
    if isinstance(found, ModelInspection):
        return model_view(found, path, every_operator)
    return _log_view(found, path) if isinstance(found, CompilerLog) else _compiled_view(found, path)


def _compiled_view(model: CompiledInspection, path: Path) -> RenderableType:
    faults = [op for op in model.cpu_operators if not op.expected_on_cpu]
    rows: list[Row] = [("Runtime", f"needs Edge TPU runtime {model.min_runtime_version} or later")]
    rows += _weights(model.cached_bytes.value, model.streamed_bytes.value)
    if model.scratch_bytes.value:
        rows.append(("Spills", f"{byte_size(model.scratch_bytes.value)} of activations go off the chip and back"))
    if model.cpu_operators:
        rows.append(("On the CPU", _kinds(Counter(op.kind for op in model.cpu_operators))))
    if faults:
        rows.append(("First", f"{faults[0].kind} in {faults[0].layer}. `inspect` on the uncompiled model says why."))
    rows += [("Problem", text((f"{problem}.", BAD))) for problem in model.board_problems]
    verdict = _placement(len(model.cpu_operators), model.subgraphs, by_design=not faults)
    return parts.sections(
        Group(
            parts.title(path.name, "compiled", byte_size(model.size_bytes)),
            parts.labelled(parts.port_rows(model.inputs, model.outputs)),
        ),
        Group(text(("Compiled: ", "bold"), verdict, ("  read from the file", QUIET)), parts.labelled(rows)),
    )


def _log_view(log: CompilerLog, path: Path) -> RenderableType:
    origin = f"log of compiler {log.compiler_version}" if log.compiler_version else "compiler log"
    search = [counted(log.failed_attempts, "failed attempt")] if log.failed_attempts else []
    return parts.sections(
        parts.title(path.name, origin, *search),
        *(_logged_model(model, log) for model in log.models),
        None if log.succeeded else _failure(log.explanations[0]),
        _unknown_lines(log) if log.unknown_lines else None,
    )


def _failure(explanation: Explanation) -> RenderableType:
    said: list[Row] = [("It said", explanation.message[:_LINE_LENGTH])] if explanation.message else []
    rows = [*said, ("Meaning", explanation.meaning), ("Remedy", explanation.remedy)]
    return Group(text(("The compilation failed", f"bold {BAD}")), parts.labelled(rows))


def _logged_model(model: LoggedModel, log: CompilerLog) -> RenderableType:
    total = model.total_ops or sum(row.count for row in model.operators or ())
    if model.cpu_count is None:
        verdict = ("the log ends before its result", DOUBTFUL)
    elif model.total_ops == 0 or (total and model.cpu_count == total):
        verdict = ("nothing on the Edge TPU", f"bold {BAD}")
    else:
        verdict = _placement(model.cpu_count, model.subgraphs or 1)
    name = (model.input or "The model").replace("\\", "/").rpartition("/")[2]
    rows = _weights(model.on_chip_used_bytes, model.off_chip_bytes)
    for explanation in sorted(log.explanations, key=lambda explanation: explanation.message == STRANDED):
        rows += _status(explanation, model)
    if model.cpu_count and not model.operators:
        rows.append(("Which", "This text has no table of operators. Inspect the .log file beside the compiled model."))
    heading = text((f"{name}: ", "bold"), verdict, (f"  {counted(total, 'operator')}" if total else "", QUIET))
    return Group(heading, parts.labelled(rows))


def _status(explanation: Explanation, model: LoggedModel) -> list[Row]:
    kinds = Counter({row.name: row.count for row in model.operators or () if row.status == explanation.message})
    if not kinds:
        return []
    stranded = explanation.message == STRANDED
    lines = Group(
        text((_kinds(kinds), DOUBTFUL if stranded else BAD)),
        text((f'"{explanation.message}"', QUIET)),
        text(f"{explanation.meaning} {explanation.remedy}"),
    )
    return [("Stranded" if stranded else "Refused", lines)]


def _unknown_lines(log: CompilerLog) -> RenderableType:
    lines = [Text.assemble("  ", text((line[:_LINE_LENGTH], QUIET))) for line in log.unknown_lines]
    return Group(text(("Lines that were not understood", "bold")), parts.at_most(_LINES_SHOWN, lines))


def _placement(on_cpu: int, subgraphs: int, by_design: bool = False) -> tuple[str, str]:
    pieces = f", in {subgraphs} subgraphs" if subgraphs > 1 else ""
    if not on_cpu:
        return f"wholly on the Edge TPU{pieces}", f"bold {GOOD}"
    if by_design:
        return f"on the Edge TPU{pieces}, but for {counted(on_cpu, 'operator')} of post-processing", f"bold {GOOD}"
    return f"{on_cpu} on the CPU, and the rest on the Edge TPU{pieces}", f"bold {BAD}"


def _weights(cached: float | None, streamed: float | None) -> list[Row]:
    if cached is None or streamed is None:
        return []
    rest = f"{byte_size(streamed)} streamed at every run" if streamed else "none streamed"
    return [("Weights", f"{byte_size(cached)} cached on the chip, {rest}")]


def _kinds(kinds: Counter[str]) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
