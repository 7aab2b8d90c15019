"""Compiles every probe, runs it on a Coral if there is one, and keeps the findings for later builds."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from edgetpu_pipeline.board import survey
from edgetpu_pipeline.board.checks import preflight
from edgetpu_pipeline.board.link import Link
from edgetpu_pipeline.board.local import probe
from edgetpu_pipeline.commands.deploy import machine_for
from edgetpu_pipeline.edgetpu.compiler.run import INSTALL_REMEDY, Compiler, find_compiler
from edgetpu_pipeline.edgetpu.target.cost import fit_correction, frame_time
from edgetpu_pipeline.edgetpu.target.forms import form_of
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.recipe.compiler import CompilerSection
from edgetpu_pipeline.records.mapping import HostName
from edgetpu_pipeline.records.selftest import ProbeResult, Selftest, Timing
from edgetpu_pipeline.report.speed import host_of
from edgetpu_pipeline.selftest.findings import load_selftest, save_selftest, selftest_file
from edgetpu_pipeline.selftest.models import timing_models
from edgetpu_pipeline.selftest.probes import probes
from edgetpu_pipeline.selftest.trials import Coral, compile_probe, compiled_file, compiler_result
from edgetpu_pipeline.support.progress import track
from edgetpu_pipeline.version import __version__

TIMING = "timing"


@dataclass(frozen=True)
class SelftestRun:
    """`found` is from this run alone. `kept` is the file's content, which has what earlier runs add to that."""

    found: Selftest
    kept: Selftest
    why_no_coral: str


def selftest(recipe: Recipe, only: Sequence[str] = ()) -> SelftestRun:
    """Of the recipe, only the compiler's path and the [board] section count."""
    chosen, board = _chosen_probes(only), recipe.board
    if board.device and (board.device == "cpu" or "," in board.device):
        raise InputError(f"The selftest runs on one Coral, and the device is {board.device}.", "Name one, such as usb.")
    compiler = find_compiler(recipe.compiler.path)
    if compiler is None:
        raise ToolError("There is no edgetpu_compiler, so there is nothing to test.", INSTALL_REMEDY)
    versions = {"edgetpu_pipeline": __version__, "edgetpu_compiler": compiler.version}
    found = Selftest(created=datetime.now(UTC).date().isoformat(), versions=versions, probes=())
    selftest_file().parent.mkdir(parents=True, exist_ok=True)
    is_chosen = board.host or board.local or board.device
    local = None if is_chosen else probe(board.python)
    with ExitStack() as stack:
        coral = None
        if is_chosen or (local and local.usable):
            coral, found = _opened(recipe, compiler, found, stack)
        try:
            for result in _results(chosen, compiler, coral):
                found = found.model_copy(update={"probes": (*found.probes, result)})
            if coral and found.host and (not only or TIMING in only):
                found = found.model_copy(update=_calibration(compiler, coral, found.host))
        finally:  # A form that was miscomputed before the Coral was lost still counts.
            kept = _keep(found) if found.probes or found.timings else found
    return SelftestRun(found, kept, f"{local.summary} {local.remedy}" if local and not local.usable else "")


def _chosen_probes(only: Sequence[str]) -> list[Graph]:
    names = {graph: str(form_of(graph.operators[0])).lower() for graph in probes()}
    for text in only:
        if text != TIMING and not any(text.lower() in name for name in names.values()):
            remedy = f'Give a part of a name, such as CONV_2D or "int8 MUL by a computed", or the word {TIMING}.'
            raise InputError(f"No form has {text!r} in its name.", remedy)
    return [graph for graph, name in names.items() if not only or any(text.lower() in name for text in only)]


def _opened(recipe: Recipe, compiler: Compiler, found: Selftest, stack: ExitStack) -> tuple[Coral, Selftest]:
    machine = stack.enter_context(machine_for(recipe))
    preflight(machine, recipe, Target.of(CompilerSection(), compiler.version).runtime)
    with Link(machine, "runner", recipe.board.timeout_seconds) as runner:
        surveyed = runner.call("survey", device=recipe.board.device or "")
    host = host_of(survey.device_name(surveyed, on_cpu=False)) or recipe.output.host
    described = found.model_copy(update={"host": host, "versions": found.versions | survey.versions(surveyed)})
    return stack.enter_context(Coral(machine, recipe.board)), described


def _results(chosen: Sequence[Graph], compiler: Compiler, coral: Coral | None) -> Iterator[ProbeResult]:
    plain = probes()[0]
    control = compiled_file(compile_probe(plain, compiler)) if coral and chosen else None
    for graph in track(chosen, "Trying each form", len(chosen)):
        run = compile_probe(graph, compiler)
        result, compiled = compiler_result(run, compiler), compiled_file(run)
        if coral and compiled:
            result = coral.result(result, graph, compiled, (plain, control) if control else (graph, compiled))
        yield result


def _calibration(compiler: Compiler, coral: Coral, host: HostName) -> dict[str, Any]:
    models, times = timing_models(), {}
    for name, graph in track(models.items(), "Timing the Edge TPU", len(models)):
        if compiled := compiled_file(compile_probe(graph, compiler)):
            times[name] = coral.measure(graph, compiled)[1]
    if not times:
        return {}
    correction = fit_correction([(models[name], time) for name, time in times.items()], host)
    timings = tuple(
        Timing(
            model=name,
            measured=time,
            predicted=frame_time(models[name], host=host).typical.value,
            corrected=frame_time(models[name], host=host, correction=correction).typical.value,
        )
        for name, time in times.items()
    )
    return {"correction": correction, "timings": timings}


def _keep(found: Selftest) -> Selftest:
    earlier = None
    with suppress(InputError):  # A damaged file gives way.
        earlier = load_selftest()
    kept = _merged(earlier, found) if earlier else found
    save_selftest(kept, selftest_file())
    return kept


def _merged(earlier: Selftest, found: Selftest) -> Selftest:
    """Only a run on a Coral overrules what a Coral showed, and another compiler's verdicts are dropped."""
    same_compiler = earlier.versions.get("edgetpu_compiler") == found.versions["edgetpu_compiler"]
    results = {(old.form, old.elements): old for old in earlier.probes if same_compiler or old.is_miscomputed}
    for new in found.probes:
        old = results.get((new.form, new.elements))
        on_coral = {"computed", "difference_lsb", "milliseconds"}
        carried = old.model_dump(include=on_coral) if old and not new.computed else {}
        results[new.form, new.elements] = new.model_copy(update=carried)
    timed = found if found.correction else earlier
    return Selftest(
        created=found.created,
        versions=earlier.versions | found.versions,
        host=found.host or earlier.host,
        correction=timed.correction,
        timings=timed.timings,
        probes=tuple(results.values()),
    )
