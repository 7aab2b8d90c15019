"""Deploys a build to a board, rolls it back, or only benchmarks it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from edgetpu_pipeline.board import release
from edgetpu_pipeline.board.checks import DeviceModel, DeviceRunError, preflight, run_checks, with_difference_traced
from edgetpu_pipeline.board.differences import interface_notices
from edgetpu_pipeline.board.link import Machine
from edgetpu_pipeline.board.local import LocalMachine, probe
from edgetpu_pipeline.board.rollout import Switch, rolling_out
from edgetpu_pipeline.commands.reuse import as_built, ensure_built, source_is_there
from edgetpu_pipeline.errors import GateError, InputError
from edgetpu_pipeline.evaluate.runners import Built
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.device import DeviceRun
from edgetpu_pipeline.records.report import REPORT_FILE, Report
from edgetpu_pipeline.report.verdict import ran_on_edgetpu
from edgetpu_pipeline.stages.load import open_inputs
from edgetpu_pipeline.stages.ownership import HTML_FILE
from edgetpu_pipeline.stages.publish import check_writable, save_report
from edgetpu_pipeline.support.files import read_bytes
from edgetpu_pipeline.support.progress import warn

FAILURE_KEPT = "device_failure_kept"
_ALWAYS_CHECKED = ("parity", "latency")


@dataclass(frozen=True)
class Deployment:
    report: Report
    switch: Switch


class DeviceGateError(GateError):
    """The model failed its checks on the board. `run` has the figures, which the build's report has too."""

    def __init__(self, recipe: Recipe, run: DeviceRun) -> None:
        failed = " ".join(gate.message for gate in run.gates if gate.status == "failed")
        super().__init__(
            f"{recipe.name} failed its checks on the board, and is not deployed: {failed}",
            f"The figures are in {recipe.out / REPORT_FILE}.",
        )
        self.run = run


def deploy(recipe: Recipe, report: Report | None = None) -> Deployment:
    """Make the build in `recipe.out` live on the board, if it passes there. Without a `report`, build it if need be."""
    _check_board_settings(recipe)
    if recipe.board.device == "cpu":
        raise InputError("A deploy checks the model on a Coral, and the device is cpu.", "Use `benchmark` for that.")
    report = report or ensure_built(recipe)
    release.check_deployable(report)
    files = release.release_files(report, release.verified_files(report, recipe.out))
    with (
        _subject(recipe, report, files) as subject,
        machine_for(recipe) as board,
        rolling_out(board, report.name, recipe.board, create=True) as rollout,
    ):
        preflight(board, recipe, report.compilation.min_runtime_version, may_be_busy=bool(recipe.board.stop))
        changes = interface_notices(rollout.live_manifest(), files[release.MANIFEST])
        for notice in changes:
            warn(notice.message)
        folder = rollout.begin(files)
        rollout.free_the_coral()
        models = [f"{folder}/{name}" for name in release.model_names(report, on_cpu=False)]
        tail = next((f"{folder}/{file.name}" for file in report.files_of("tail")), None)
        run = _checked(board, subject, models, tail, report)
        report = _saved(report, run.model_copy(update={"notices": (*changes, *run.notices)}), recipe)
        if not run.passed:
            raise DeviceGateError(recipe, run)
        rollout.add({name: read_bytes(recipe.out / name) for name in (REPORT_FILE, HTML_FILE)})
        return Deployment(report, rollout.activate())


def rollback(recipe: Recipe) -> Switch:
    """Return the board to the release that was live before the current one."""
    _check_board_settings(recipe)
    with machine_for(recipe) as board, rolling_out(board, recipe.name, recipe.board, create=False) as rollout:
        return rollout.step_back()


def benchmark(recipe: Recipe, report: Report | None = None) -> Report:
    """Run a deploy's checks and change nothing: on the recipe's board, else on a Coral here, else on this CPU."""
    report = report or ensure_built(recipe)
    files = release.verified_files(report, recipe.out)
    is_chosen = recipe.board.host or recipe.board.local or recipe.board.device
    notices = () if is_chosen else _why_no_local_coral(recipe, report)
    if notices:
        recipe = recipe.overridden({"board.device": "cpu"})
    on_cpu = recipe.board.device == "cpu"
    if not on_cpu:
        release.check_compiled(report, otherwise="To time the CPU instead, add --device cpu.")
    with _subject(recipe, report, files) as subject, machine_for(recipe) as machine:
        if not on_cpu:
            preflight(machine, recipe, report.compilation.min_runtime_version)
        models = [files[name] for name in release.model_names(report, on_cpu)]
        run = _checked(machine, subject, models, subject.built.tail, report)
        if not run.passed:  # The search for the cause is long, and may itself fail.
            _saved(report, run, recipe)
            run = with_difference_traced(run, machine, subject)
    return _saved(report, run.model_copy(update={"notices": (*notices, *run.notices)}), recipe)


def _check_board_settings(recipe: Recipe) -> None:
    if not (recipe.board.host or recipe.board.local):
        raise InputError(
            "No board is named.",
            "Give BOARD=user@host to make, --board to the command, or board.host. "
            "For a Coral in this machine, give LOCAL=1 or --local.",
        )
    if recipe.board.stop and not recipe.board.restart:
        raise InputError("A stop command is given, and none that starts the application again.", "Add --restart.")


def machine_for(recipe: Recipe) -> AbstractContextManager[Machine]:
    if recipe.board.local or not recipe.board.host:
        return nullcontext(LocalMachine(recipe.board.python))
    from edgetpu_pipeline.board.ssh import connect  # Fabric is slow to import.

    return connect(recipe.board.host, recipe.board)


@contextmanager
def _subject(recipe: Recipe, report: Report, files: Mapping[str, bytes]) -> Iterator[DeviceModel]:
    check_writable(recipe.out)
    built, recipe = _built_model(report, files), as_built(recipe, report, reads_source=not recipe.board.skip_accuracy)
    if recipe.board.skip_accuracy or not (recipe.data.evaluation or recipe.data.calibration):
        yield DeviceModel(recipe, built, None, None)
        return
    if not (source_is_there(recipe) or recipe.downloads):
        raise InputError(
            f"The build's source, {recipe.model}, is not there, and accuracy on the device is compared with it.",
            "Give its --recipe, or check only latency and device parity with --skip-accuracy.",
        )
    with open_inputs(recipe) as inputs:
        if inputs.hashes.model != report.hashes.model:
            raise InputError(f"{recipe.model} has changed since the build.", "Build again, or add --skip-accuracy.")
        yield DeviceModel(recipe, built, inputs.source.reference, inputs.dataset)


def _built_model(report: Report, files: Mapping[str, bytes]) -> Built:
    (model,), tails = report.files_of("quantized"), report.files_of("tail")
    tail = files[tails[0].name] if tails else None
    front = next((files[file.name] for file in report.files_of("front")), None)
    return Built(files[model.name], tail, report.interface.transposed_outputs, report.interface.boxes, front=front)


def _why_no_local_coral(recipe: Recipe, report: Report) -> tuple[Notice, ...]:
    if not report.compiled:
        reason, remedy = "The model is not compiled.", report.compilation.remedy
    elif not (coral := probe(recipe.board.python)).usable:
        reason, remedy = coral.summary, coral.remedy
    else:
        return ()
    message = f"These figures are from this machine's CPU, and say nothing of the Edge TPU. {reason}"
    return (Notice(code="benchmark_on_cpu", message=message, remedy=remedy),)


def _checked(
    machine: Machine, subject: DeviceModel, models: Sequence[str | bytes], tail: str | bytes | None, report: Report
) -> DeviceRun:
    """A model that does not even run on the Edge TPU has failed there, and an earlier run's figures no longer hold."""
    try:
        run = run_checks(machine, subject, models, tail)
    except DeviceRunError as error:
        if subject.recipe.board.device != "cpu":
            failed = report.model_copy(update={"device": None, "device_failure": error.gate, "passed": False})
            save_report(failed, subject.recipe.out)
        raise
    return _with_accuracy_failures(run, report.device)


def _with_accuracy_failures(run: DeviceRun, before: DeviceRun | None) -> DeviceRun:
    """A run that skips accuracy cannot overrule one that measured it."""
    if run.accuracy or not before or before.provenance != run.provenance:
        return run
    failed = {gate.name: gate for gate in before.gates if gate.status == "failed" and gate.name not in _ALWAYS_CHECKED}
    return run.model_copy(update={"gates": tuple(({gate.name: gate for gate in run.gates} | failed).values())})


def _saved(report: Report, run: DeviceRun, recipe: Recipe) -> Report:
    """A run on the CPU says nothing of a failure on the Edge TPU, so it never takes that one's place in the folder."""
    if run.provenance == "cpu" and report.failed_on_device and (report.device_failure or ran_on_edgetpu(report)):
        message = f"The model failed its last checks on the Edge TPU, and {REPORT_FILE} keeps that verdict."
        notice = Notice(code=FAILURE_KEPT, message=message, remedy="Run the checks on a Coral again.")
        return report.model_copy(update={"device": run.model_copy(update={"notices": (*run.notices, notice)})})
    # An earlier device run may be all that failed.
    is_missed = report.compilation.status == "failed" or (
        not report.compiled and report.recipe.get("compiler", {}).get("required", False)
    )
    build_passed = not is_missed and all(gate.status != "failed" for gate in report.gates)
    report = report.model_copy(update={"device": run, "device_failure": None, "passed": build_passed and run.passed})
    save_report(report, recipe.out)
    return report
