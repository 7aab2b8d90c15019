"""A run's index page: the verdict, then each model with its checks and their trends."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from edgetpu_pipeline.commands.regress.baseline import Reading
from edgetpu_pipeline.commands.regress.history import History, HistoryEntry
from edgetpu_pipeline.commands.regress.plan import build_folder
from edgetpu_pipeline.commands.regress.results import STATUS_WORDS, Check, ModelResult, Run
from edgetpu_pipeline.report.charts import Axis
from edgetpu_pipeline.report.pages import render_page
from edgetpu_pipeline.stages.ownership import HTML_FILE

_RUNS_SHOWN = 60


class Trend(NamedTuple):
    check: Check
    reading: Reading
    axis: Axis
    values: list[float | None]  # One for each run.
    failures: list[float | None]  # The same, where the check failed.


class ModelView(NamedTuple):
    result: ModelResult
    link: str | None
    runs: Sequence[HistoryEntry]
    trends: list[Trend]


def render_index(run: Run, history: History) -> str:
    return render_page(
        "nightly.html",
        run=run,
        models=[_view(result, history) for result in run.worst_first],
        unreadable_lines=history.unreadable_lines,
        STATUS_WORDS=STATUS_WORDS,
    )


def _view(result: ModelResult, history: History) -> ModelView:
    runs = [entry for entry in history.entries if entry.model == result.name][-_RUNS_SHOWN:]
    link = quote((build_folder(Path(), result.name) / HTML_FILE).as_posix()) if result.has_report else None
    return ModelView(result, link, runs, list(_trends(result, runs)))


def _trends(result: ModelResult, runs: Sequence[HistoryEntry]) -> Iterator[Trend]:
    past = [{reading.key: reading.value for reading in entry.figures} for entry in runs]
    for check in sorted(result.checks, key=lambda check: not check.fails):
        if reading := check.current or check.baseline:
            values = [figures.get(reading.key) for figures in past]
            failures = [v if check.name in entry.failed else None for v, entry in zip(values, runs, strict=True)]
            # The axis spans several times the allowed noise, so that noise does not look like a trend.
            axis = Axis.covering([*values, (check.baseline or reading).value], 4 * reading.noise or 1)
            yield Trend(check, reading, axis, values, failures)
