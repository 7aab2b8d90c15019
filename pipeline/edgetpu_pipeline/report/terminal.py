"""A build's short summary for the terminal. Everything is `Text`, so users' names are never read as markup."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from edgetpu_pipeline.records.accuracy import Accuracy, Metric, OutputParity, SourceParity
from edgetpu_pipeline.records.base import PROVENANCE_WORDS, Figure, Gate, Notice, figure_text
from edgetpu_pipeline.records.device import DeviceRun
from edgetpu_pipeline.records.interface import TensorInfo
from edgetpu_pipeline.records.mapping import Cost
from edgetpu_pipeline.records.report import Report
from edgetpu_pipeline.report import estimate, speed
from edgetpu_pipeline.report.verdict import all_gates, headline, next_steps, outcome
from edgetpu_pipeline.support.wording import byte_size, counted, listed, number, shape_text, spaced

_OUTCOME_STYLES = {
    "passed": "bold green",
    "not_compiled": "bold yellow",
    "unverified": "bold yellow",
    "failed": "bold red",
}
_STATUSES = {"passed": ("passed", "green"), "failed": ("FAILED", "bold red"), "not_checked": ("not checked", "yellow")}
_MOST_ROWS = 5
_NOTES_SHOWN = (  # The page has the rest.
    "classes_kept",
    "labels_of_removed_classes",
    "labels_found",
    "labels_passed_over",
    "label_offset_assumed",
    "class_order_assumed",
    "frames_chosen",
    "sounds_resampled",
    "source_scores_low",
    "too_small_to_gain",
)


def summary(report: Report, folder: Path) -> RenderableType:
    warnings = [notice for notice in report.notices if notice.level == "warning"]
    notes = [notice for notice in report.notices if notice.level == "info" and notice.code in _NOTES_SHOWN]
    return Group(
        Text(),
        Text(f"{report.name}: {headline(report)}", _OUTCOME_STYLES[outcome(report)]),
        Text(),
        sections(
            ("Model", _lines(_model(report))),
            ("Mapping", _lines(_mapping(report))),
            ("Speed", _lines(speed.estimate_lines(report.cost)) if report.cost.latency else None),
            ("Accuracy", accuracy_table(report.accuracy) if report.accuracy else None),
            ("Source parity", _lines(_parity(report.parity)) if report.parity else None),
            ("Gates", gate_table(all_gates(report))),
            ("Warnings", notice_lines(warnings) if warnings else None),
            ("Notes", notice_lines(notes) if notes else None),
            ("Files", _lines(_files(report, folder))),
            ("Next", _lines(next_steps(report))),
        ),
    )


def device_summary(run: DeviceRun, cost: Cost | None = None) -> Iterator[RenderableType]:
    """Yield the lines and tables that `benchmark` and `deploy` print."""
    latency = run.latency
    percentiles = ", ".join(f"{name} {figure_text(getattr(latency, name))}" for name in ("p50", "p90", "p99"))
    timings = f"first {figure_text(latency.first)}; {percentiles} over {latency.runs} runs"
    yield f"Device       {run.device}"
    yield f"Software     {', '.join(f'{name} {version}' for name, version in run.versions.items())}"
    yield f"Latency      {timings}, {PROVENANCE_WORDS[run.provenance]}"
    if cost and (comparison := speed.comparison(cost, run)):
        yield f"Estimate     {comparison}"
    if run.front_latency:
        yield f"Front        p50 {figure_text(run.front_latency.p50)}, {PROVENANCE_WORDS['cpu']}"
    if run.tail_latency:
        yield f"Tail         p50 {figure_text(run.tail_latency.p50)}, {PROVENANCE_WORDS['cpu']}"
    if run.clock:
        yield f"Clock        {figure_text(run.clock)}, going by the link and the installed driver"
    if run.temperature:
        yield f"Temperature  {figure_text(run.temperature)}"
    if run.accuracy:
        yield from ("", accuracy_table(run.accuracy))
    yield from ("", gate_table(run.gates))
    if run.notices:
        yield from ("", notice_lines(run.notices))


def sections(*rows: tuple[str, RenderableType | None]) -> Table:
    """Lay out sections with their headings on the left. Those with nothing to show are left out."""
    table = Table.grid(padding=(1, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for heading, content in rows:
        if content is not None:
            table.add_row(heading, content)
    return table


def accuracy_table(accuracy: Accuracy, built: str = "int8") -> RenderableType:
    heading = Text(f"On {counted(accuracy.samples, 'sample')}, {PROVENANCE_WORDS[accuracy.provenance]}:")
    outputs = [
        f"{output.name}: SQNR {figure_text(output.sqnr)}, agreement {figure_text(output.agreement)}"
        for output in accuracy.outputs
    ]
    outputs = [*_few(outputs), *estimate.estimate_lines(accuracy)]
    tables = [_metric_table(accuracy, built)] if accuracy.metrics else []
    return Group(heading, *tables, *([_lines(outputs)] if outputs else []))


def gate_table(gates: Sequence[Gate]) -> RenderableType:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for gate in gates:
        table.add_row(Text(*_STATUSES[gate.status]), Text(spaced(gate.name)), Text(gate.message))
    return table


def notice_lines(notices: Iterable[Notice]) -> RenderableType:
    styles = {"warning": "yellow", "info": ""}
    return Group(*(Text.assemble((n.message, styles[n.level]), f" {n.remedy}".rstrip()) for n in notices))


def short_path(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def _lines(lines: Iterable[str]) -> Text:
    return Text("\n".join(lines), overflow="fold")


def _few(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _MOST_ROWS else [*lines[: _MOST_ROWS - 1], f"and {len(lines) - _MOST_ROWS + 1} more"]


def _metric_table(accuracy: Accuracy, built: str) -> Table:
    table = Table(box=None, padding=(0, 2, 0, 0), pad_edge=False, header_style="dim")
    table.add_column("")
    for heading in ("float" if accuracy.reference == "float" else "source", built, "drop"):
        table.add_column(heading, justify="right")
    table.add_column("95 % interval")
    for metric in accuracy.metrics[:_MOST_ROWS]:
        figures = (metric.reference, metric.built, metric.drop)
        table.add_row(
            Text(_metric_name(metric)), *map(_value, figures), " to ".join(map(_plain, metric.drop_interval or ()))
        )
    return table


def _metric_name(metric: Metric) -> str:
    return metric.name if metric.against == "labels" else f"{metric.name}, against the source"


def _value(figure: Figure | None) -> str:
    return "" if figure is None else _plain(figure.value)


def _plain(value: float) -> str:
    return number(float(value))


def _model(report: Report) -> Iterator[str]:
    interface = report.interface
    yield from _few([f"in   {_tensor(info)}" for info in interface.front_inputs or interface.inputs])
    yield from _few([f"out  {_tensor(info)}" for info in interface.outputs])
    if interface.front_inputs:
        yield "A front, in a file of its own, runs on the host and gives the body its 8-bit inputs."
    for fed, source in interface.state:
        first, final = interface.front_inputs or interface.inputs, interface.tail_outputs or interface.outputs
        yield f"The output {final[source].name} is fed back as {first[fed].name}, and accuracy is measured that way."
    if interface.tail != "none":
        where = "in a file of its own" if interface.tail == "split" else "inline"
        yield f"A float tail, {where}, gives the source's outputs."
        if tail := report.cost.tail:
            yield f"It has {counted(tail.operators, 'operator')}, and {figure_text(tail.share)} of the predicted work."
    if interface.transposed_outputs:
        yield "Feature maps come out NHWC, where the source's were channels-first."
    strategy = next(attempt.rung for attempt in report.quantization.attempts if attempt.chosen)
    rewrites = listed(dict.fromkeys(rewrite.name for rewrite in report.rewrites))
    yield f"Quantization: {strategy}." + (f" Rewrites: {rewrites}." if rewrites else "")


def _tensor(info: TensorInfo) -> str:
    pixels = f", raw {'RGB' if info.image.channels == 3 else 'grey'} pixels" if info.image else ""
    return f"{info.name}: {info.dtype} {shape_text(info.shape)}{pixels}"


def _mapping(report: Report) -> Iterator[str]:
    compilation = report.compilation
    if compilation.cpu_operators is None:
        yield report.mapping.summary
        return
    on_cpu = int(compilation.cpu_operators.value)
    where = f"{counted(on_cpu, 'operator')} on the CPU" if on_cpu else "Wholly on the Edge TPU"
    weights = {"cached": compilation.cached_bytes, "streamed": compilation.streamed_bytes}
    sizes = "".join(f", {figure_text(figure)} {label}" for label, figure in weights.items() if figure)
    version = compilation.compiler_version
    yield f"{where}{sizes} ({f'reported by compiler {version}' if version else 'read from the compiled file'})."


def _parity(parity: SourceParity) -> Iterator[str]:
    where = f"{counted(parity.samples, 'sample')}, {PROVENANCE_WORDS['cpu']}"
    yield f"The {parity.subject} model against {parity.framework}, on {where}:"
    yield from _few([f"{output.name}: {', '.join(_parity_figures(output))}" for output in parity.outputs])


def _parity_figures(output: OutputParity) -> Iterator[str]:
    figures = {
        "largest difference": output.largest,
        "mean": output.mean,
        "identical": output.identical,
        "top-1": output.top_1,
        "top-5": output.top_5,
    }
    return (f"{label} {figure_text(figure)}" for label, figure in figures.items() if figure)


def _files(report: Report, folder: Path) -> Iterator[str]:
    for file in report.files:
        if file.role != "compiler_log":
            yield f"{short_path(folder / file.name)} ({byte_size(file.size_bytes)})"
    yield f"{short_path(folder / 'report.html')}, and report.json beside it"
