"""A sweep as a table for the terminal, and as a page with a plot."""

from collections.abc import Callable, Iterator
from pathlib import Path

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from edgetpu_pipeline.records.base import PROVENANCE_WORDS, Figure, figure_text, rough_span
from edgetpu_pipeline.records.sweep import SWEEP_PAGE, Sweep, SweptSize
from edgetpu_pipeline.report.pages import render_page
from edgetpu_pipeline.report.terminal import short_path
from edgetpu_pipeline.support.wording import counted, listed, spaced

_WITHOUT_LABELS = "There are no labels, so what each size costs in accuracy is not known. Give --eval labelled samples."

_Column = tuple[str, Callable[[SweptSize], Figure | None]]


def sweep_summary(sweep: Sweep, folder: Path) -> RenderableType:
    headings, rows = _table(sweep)
    table = Table(box=None, padding=(0, 2, 0, 0), pad_edge=False, header_style="dim")
    for heading in headings:
        table.add_column(Text(heading), justify="right")
    for _, cells in rows:
        table.add_row(*map(Text, cells))
    notes = [*_notes(sweep), "", f"The plot is in {short_path(folder / SWEEP_PAGE)}, beside a folder for each build."]
    return Group(table, Text("\n" + "\n".join(notes)))


def sweep_page(sweep: Sweep) -> str:
    headings, rows = _table(sweep)
    built = [row for row in sweep.sizes if row.frame]
    scored = [row for row in built if row.metric]
    return render_page(
        "sweep.html", sweep=sweep, headings=headings, rows=rows, notes=list(_notes(sweep)), built=built, scored=scored
    )


def _table(sweep: Sweep) -> tuple[list[str], list[tuple[SweptSize, list[str]]]]:
    metric = next((row.metric.name for row in sweep.sizes if row.metric), "")
    columns: list[_Column] = [
        (f"{metric}, source", lambda row: row.metric.reference if row.metric else None),
        (f"{metric}, int8", lambda row: row.metric.built if row.metric else None),
        ("frame", lambda row: row.frame.typical if row.frame else None),
        ("inference", lambda row: row.measured),
        ("cached", lambda row: row.cached_bytes),
        ("streamed", lambda row: row.streamed_bytes),
    ]
    headings, cells = ["size"], [[row.size] for row in sweep.sizes]
    for heading, figure_of in columns:
        figures = [figure_of(row) for row in sweep.sizes]
        if provenances := list(dict.fromkeys(figure.provenance for figure in figures if figure)):
            headings.append(f"{heading}\n({provenances[0]})" if len(provenances) == 1 else heading)
            for line, figure in zip(cells, figures, strict=True):
                source = f" ({figure.provenance})" if figure and len(provenances) > 1 else ""
                line.append(figure_text(figure) + source if figure else "")
    rows = [(row, [*line, spaced(row.outcome)]) for row, line in zip(sweep.sizes, cells, strict=True)]
    return [*headings, "build"], rows


def _notes(sweep: Sweep) -> Iterator[str]:
    scored = next((row for row in sweep.sizes if row.metric), None)
    if scored and scored.metric:
        provenance = PROVENANCE_WORDS[scored.metric.built.provenance]
        yield f"Accuracy is {provenance}, on {counted(scored.samples, 'sample')}."
    else:
        yield _WITHOUT_LABELS
    if first := next((row for row in sweep.sizes if row.frame), None):
        assert first.frame
        span = rough_span(first.frame.low, first.frame.high)
        yield f"A frame's time is predicted for {first.frame.host}, and is rough: at {first.size} it may be {span}."
    for message in dict.fromkeys(row.message for row in sweep.sizes):
        yield f"{listed((row.size for row in sweep.sizes if row.message == message), 8)}: {message}"
