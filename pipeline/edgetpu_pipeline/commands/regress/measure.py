"""Builds one model and times it, each in a process of its own, so that no failure reaches the other models.

Only those processes import the stages.
"""

import signal
import threading
from collections.abc import Callable
from typing import NamedTuple

from edgetpu_pipeline.commands.regress.baseline import Baseline
from edgetpu_pipeline.commands.regress.snapshot import snapshot
from edgetpu_pipeline.errors import ToolError
from edgetpu_pipeline.graph.reader import load_graph
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.base import Gate
from edgetpu_pipeline.records.report import Report
from edgetpu_pipeline.report.verdict import all_gates
from edgetpu_pipeline.support.isolation import isolated
from edgetpu_pipeline.support.progress import listening

_board = threading.Lock()  # Builds run side by side, but a Coral serves one model at a time.


class Measurement(NamedTuple):
    snapshot: Baseline
    gates: tuple[Gate, ...]


def build(recipe: Recipe, seconds: int) -> Measurement:
    return _in_child("The build", _build, recipe, seconds)


def time_on_board(recipe: Recipe, seconds: int) -> Measurement:
    """Measure the build that `build` has made."""
    with _board:
        return _in_child("The benchmark", _benchmark, recipe, seconds)


def _build(recipe: Recipe) -> Report:
    from edgetpu_pipeline.build import build_edgetpu

    return build_edgetpu(recipe)


def _benchmark(recipe: Recipe) -> Report:
    from edgetpu_pipeline.commands.deploy import benchmark

    return benchmark(recipe, Report.load(recipe.out))


def _in_child(what: str, work: Callable[[Recipe], Report], recipe: Recipe, seconds: int) -> Measurement:
    with listening(None):  # Progress from several builds at once would be unreadable.
        return isolated(what, _measure, what, work, recipe, seconds, fresh=True)


def _measure(what: str, work: Callable[[Recipe], Report], recipe: Recipe, seconds: int) -> Measurement:
    from edgetpu_pipeline.stages.load import open_inputs

    def give_up(*_: object) -> None:
        raise ToolError(f"{what} did not end within {seconds} s.", "If it needs longer, raise --timeout.")

    if hasattr(signal, "alarm"):
        signal.signal(signal.SIGALRM, give_up)
        signal.alarm(seconds)
    report = work(recipe)
    built = load_graph(recipe.out / report.files_of("quantized")[0].name)
    with open_inputs(recipe) as inputs:
        return Measurement(snapshot(report, recipe, inputs.source.graph, built), all_gates(report))
