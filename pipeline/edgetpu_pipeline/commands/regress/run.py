"""Runs the regression check: builds each model, then compares it with its baseline or updates the baseline."""

import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import NamedTuple

from edgetpu_pipeline.commands.regress import history, measure
from edgetpu_pipeline.commands.regress.baseline import BASELINE_FILE, Baseline, load_baseline
from edgetpu_pipeline.commands.regress.causes import causes, changed_inputs
from edgetpu_pipeline.commands.regress.compare import compare, first_reading, updated
from edgetpu_pipeline.commands.regress.freshness import baseline_hashes, input_hashes
from edgetpu_pipeline.commands.regress.measure import Measurement
from edgetpu_pipeline.commands.regress.plan import (
    Options,
    PlannedModel,
    build_folder,
    find_models,
    plan_digest,
    share_of,
)
from edgetpu_pipeline.commands.regress.publish import clear, publish
from edgetpu_pipeline.commands.regress.readings import LATENCY
from edgetpu_pipeline.commands.regress.results import STATUS_WORDS, Check, ModelResult, Run, Sources, Status
from edgetpu_pipeline.errors import GateError, PipelineError
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.stages.ownership import HTML_FILE
from edgetpu_pipeline.stages.publish import remove_build
from edgetpu_pipeline.support import progress
from edgetpu_pipeline.support.files import readable, write_atomically
from edgetpu_pipeline.support.wording import listed, spaced


class Outcome(NamedTuple):
    status: Status
    note: str = ""
    checks: tuple[Check, ...] = ()
    causes: tuple[str, ...] = ()
    diff: tuple[str, ...] = ()
    exit_code: int = 0


def regress(options: Options) -> Run:
    models = find_models(options.folder)
    plan, share = plan_digest(models), share_of(models, options.shard)
    clear(options.out, options.shard)
    history.append(options.history_file, ())  # If it cannot be written, say so before the work.
    inputs = input_hashes(models) if options.shard else {}
    writing = threading.Lock()

    def run_and_record(model: PlannedModel) -> ModelResult:
        result = _run_model(model, options)
        with writing:
            history.append(options.history_file, [result])
        return result

    results: list[ModelResult] = []
    progress.announce("Building the models", 0, len(share))
    # The threads only wait on child processes. Unlike an executor's, they do not hold up the exit after Ctrl-C.
    with ThreadPool(max(min(options.jobs, len(share)), 1)) as pool:
        for result in pool.imap_unordered(run_and_record, share):
            results.append(result)
            progress.announce(f"{result.name}: {STATUS_WORDS[result.status]}", len(results), len(share))
    run = Run(shard=options.shard, plan=plan, results=tuple(sorted(results, key=lambda result: result.name)))
    if options.shard:
        folders = (str(options.folder.absolute()), str(options.folder))
        sources = Sources(folders=tuple(map(readable, folders)), inputs=inputs, baselines=baseline_hashes(share))
        run = run.model_copy(update={"sources": sources})
    publish(run, options.out, options.history_file)
    return run


def _run_model(model: PlannedModel, options: Options) -> ModelResult:
    started = time.monotonic()
    out = build_folder(options.out, model.name)
    remove_build(out)  # Its files must not pass for this run's.
    try:
        outcome = _outcome(model, out, options)
    except PipelineError as error:
        outcome = _broken(error)
    return ModelResult(
        name=model.name,
        time=datetime.now(UTC).isoformat(timespec="milliseconds"),
        seconds=round(time.monotonic() - started, 1),
        has_report=(out / HTML_FILE).exists(),
        **outcome._asdict(),
    )


def judge(baseline: Baseline | None, measured: Measurement) -> Outcome:
    checks = _checks(baseline, measured)
    if baseline is None:
        message = f"There is no {BASELINE_FILE} beside the recipe, so nothing could be compared."
        missing = Check(name="baseline", status="not_made", message=message)
        return _failed((missing, *checks), note="Accept these figures with --update-baseline.")
    if failures := [check for check in checks if check.fails]:
        return _failed(checks, causes(baseline, measured.snapshot, failures))
    if any(check.status == "improved" for check in checks):
        changes = tuple(changed_inputs(baseline, measured.snapshot))
        return Outcome("passed", "Keep the gain with --update-baseline.", checks, changes)
    return Outcome("passed", checks=checks)


def accept(baseline: Baseline | None, measured: Measurement, file: Path, drop_unmeasured: bool) -> Outcome:
    if any(gate.status == "failed" for gate in measured.gates):
        note = "A build that fails its gates is not accepted as a baseline. Fix it, or change the recipe's [gates]."
        return _failed(_checks(baseline, measured), note=note)
    update = updated(baseline, measured.snapshot, drop_unmeasured)
    note = ""
    if update.kept:
        kept = listed(reading.label for reading in update.kept)
        note = f"Kept as they were, since this run could not measure them: {kept}. --drop-unmeasured removes them."
    checks = _checks(measured.snapshot, measured)
    if update.baseline == baseline:
        return Outcome("passed", note, checks)
    write_atomically(file, update.baseline.text())
    return Outcome("updated", note, checks, causes(baseline, measured.snapshot, ()) if baseline else (), update.diff)


def _outcome(model: PlannedModel, out: Path, options: Options) -> Outcome:
    recipe = Recipe.load(model.folder, {**options.overrides, "output.folder": out})
    if recipe.downloads and not options.downloads:
        return Outcome("skipped", "It needs downloads. --downloads builds it too.")
    baseline = load_baseline(model.folder / BASELINE_FILE)
    measured = measure.build(recipe, options.timeout)
    try:
        measured = _on_board(recipe, baseline, options.timeout) if options.uses_board else measured
    except PipelineError as error:  # What the build shows is worth knowing all the same.
        return _broken(error)._replace(checks=_checks(baseline, measured))
    if options.update_baseline:
        return accept(baseline, measured, model.folder / BASELINE_FILE, options.drop_unmeasured)
    return judge(baseline, measured)


def _on_board(recipe: Recipe, baseline: Baseline | None, seconds: int) -> Measurement:
    measured = measure.time_on_board(recipe, seconds)
    if any(check.status == "failed" and check.name.startswith(LATENCY) for check in _checks(baseline, measured)):
        return measure.time_on_board(recipe, seconds)  # A board that was busy for a moment is not slow twice.
    return measured


def _failed(checks: tuple[Check, ...], why: tuple[str, ...] = (), note: str = "") -> Outcome:
    return Outcome("failed", note, checks, why, exit_code=GateError.exit_code)


def _broken(error: PipelineError) -> Outcome:
    return Outcome("error", str(error).encode(errors="replace").decode(), exit_code=error.exit_code)


def _checks(baseline: Baseline | None, measured: Measurement) -> tuple[Check, ...]:
    figures = compare(baseline, measured.snapshot) if baseline else map(first_reading, measured.snapshot.figures)
    return (*figures, *_gate_checks(measured))


def _gate_checks(measured: Measurement) -> Iterator[Check]:
    for gate in measured.gates:
        if gate.status != "not_checked":
            name = f"{spaced(gate.name)} gate"
            yield Check(name=name, status=gate.status, message=f"The {name} {gate.status}: {gate.message}")
