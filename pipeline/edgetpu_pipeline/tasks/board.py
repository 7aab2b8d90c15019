"""The tasks that run a build on a device: `benchmark`, `deploy` and `rollback`."""

import shlex
from dataclasses import replace

from edgetpu_pipeline.errors import GateError, InputError
from edgetpu_pipeline.tasks.command import command
from edgetpu_pipeline.tasks.console import show, showing_progress
from edgetpu_pipeline.tasks.flags import (
    COMPILER,
    DATA_FLAGS,
    MAX_ACCURACY_DROP,
    MODEL,
    OUT,
    RECIPE,
    SOURCE_FLAGS,
    Flag,
    RecipeFlags,
)

CONNECTION_FLAGS = (
    Flag("board", "user@host, user@host:port, or an alias from the ssh configuration.", key="board.host"),
    Flag("local", "Use the Coral in this machine instead of a board's.", "switch", "board.local"),
    Flag("identity", "A private key to try, besides those of ssh, its agent and mdt.", "input_path", "board.identity"),
    Flag("trust-host-key", "Trust a new board whose key has this SHA256: fingerprint.", key="board.host_key"),
    Flag("python", "The Python that runs the model. Default on a board: python3.", key="board.python"),
    Flag("timeout", "Seconds to wait for each answer or command. Default: 120.", key="board.timeout_seconds"),
)

TIMING_FLAGS = (
    Flag("device", "usb, pci, usb:N, pci:N or :N; for a benchmark, also cpu.", key="board.device"),
    Flag("runs", "How many inferences are timed. Default: 200.", key="board.runs"),
)

_RELEASE_FLAGS = (
    Flag("folder", "The folder for releases on the board. Default: ~/edgetpu/NAME.", key="board.folder"),
    Flag("restart", "A shell command to run on the board after the switch.", key="board.restart"),
)

_CHECK_FLAGS = (
    *SOURCE_FLAGS,
    *DATA_FLAGS,
    OUT,
    COMPILER,
    *CONNECTION_FLAGS,
    *TIMING_FLAGS,
    Flag("skip-accuracy", "Check only latency and device parity.", "switch", "board.skip_accuracy"),
    MAX_ACCURACY_DROP,
    Flag("max-latency-ms", "Gate: the median on the Edge TPU.", key="gates.max_latency_ms"),
    Flag("max-parity-steps", "Gate: device parity, in LSB. Default: measured.", key="gates.max_parity_steps"),
)


@command("benchmark", *_CHECK_FLAGS)
def benchmark(recipe: RecipeFlags) -> int:
    """Run a deploy's checks without deploying: on a board, else on a Coral here, else on the CPU."""
    from edgetpu_pipeline.commands import deploy as deploying
    from edgetpu_pipeline.report.terminal import device_summary

    chosen, finished = with_one_target(recipe).chosen_build()
    with showing_progress():
        report = deploying.benchmark(chosen, finished)
    run = report.device
    assert run is not None
    show(*device_summary(run, report.cost))
    if all(notice.code != deploying.FAILURE_KEPT for notice in run.notices):
        show("", f"The figures are in {chosen.out / 'report.json'}.")
    return 0 if run.passed else GateError.exit_code


@command(
    "deploy",
    *_CHECK_FLAGS,
    *_RELEASE_FLAGS,
    Flag("stop", "A shell command that frees the board's Coral for the checks.", key="board.stop"),
    Flag("keep-releases", "How many releases stay on the board. Default: 3.", key="board.keep_releases"),
)
def deploy(recipe: RecipeFlags) -> None:
    """Check a compiled build on a board or this machine, and make it live there if it passes."""
    from edgetpu_pipeline.commands import deploy as deploying
    from edgetpu_pipeline.report.terminal import device_summary

    chosen, finished = with_one_target(recipe).chosen_build()
    try:
        with showing_progress():
            deployment = deploying.deploy(chosen, finished)
    except deploying.DeviceGateError as error:
        show(*device_summary(error.run))
        raise
    assert deployment.report.device is not None
    show(*device_summary(deployment.report.device, deployment.report.cost))
    switch = deployment.switch
    example = shlex.join([chosen.board.python or "python3", f"{switch.folder}/current/example.py", "IMAGE"])
    show("", switch.summary, f"Try it there: {example}")


@command("rollback", RECIPE, MODEL, OUT, *CONNECTION_FLAGS, *_RELEASE_FLAGS)
def rollback(recipe: RecipeFlags) -> None:
    """Return a board to the release that was live before the current one."""
    from edgetpu_pipeline.commands import deploy as deploying

    with showing_progress():
        switch = deploying.rollback(with_one_target(recipe).chosen_build(reads_source=False)[0])
    show(switch.summary)


def with_one_target(flags: RecipeFlags) -> RecipeFlags:
    """Either of --board and --local overrides what the recipe says of the other."""
    if "board.host" not in flags.overrides:
        return flags
    if "board.local" in flags.overrides:
        raise InputError("Both --board and --local are given.", "Give one: --local means this machine.")
    return replace(flags, overrides={**flags.overrides, "board.local": False})
