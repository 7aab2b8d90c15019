"""Takes one model through a regression run: build it, then compare it with its baseline or accept it."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from edgetpu_pipeline.commands.regress import measure
from edgetpu_pipeline.commands.regress.baseline import BASELINE_FILE, Baseline, load_baseline
from edgetpu_pipeline.commands.regress.causes import causes, changed_inputs
from edgetpu_pipeline.commands.regress.compare import compare, first_reading
from edgetpu_pipeline.commands.regress.measure import Measurement
from edgetpu_pipeline.commands.regress.options import Options, build_folder
from edgetpu_pipeline.commands.regress.plan import PlannedModel
from edgetpu_pipeline.commands.regress.readings import LATENCY
from edgetpu_pipeline.commands.regress.results import Check, ModelResult, Status
from edgetpu_pipeline.commands.regress.update import updated
from edgetpu_pipeline.errors import GateError, PipelineError
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.stages.publish import HTML_FILE, remove_build
from edgetpu_pipeline.support.files import write_atomically
from edgetpu_pipeline.support.wording import listed, spaced


class Outcome(NamedTuple):
    status: Status
    note: str = ""
    checks: tuple[Check, ...] = ()
    causes: tuple[str, ...] = ()
    diff: tuple[str, ...] = ()
    exit_code: int = 0


def run_model(model: PlannedModel, options: Options) -> ModelResult:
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
        note = "A build that fails its gates is not accepted as a baseline. Mend it, or change the recipe's [gates]."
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
