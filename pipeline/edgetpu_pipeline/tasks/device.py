"""What `deploy`, `rollback` and `benchmark` share: their flags, the choice of a build, and a device's figures."""

from typing import TYPE_CHECKING

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.tasks.console import show
from edgetpu_pipeline.tasks.flag import Flag, RecipeFlags
from edgetpu_pipeline.tasks.flags import COMPILER, DATA_FLAGS, MAX_ACCURACY_DROP, OUT, SOURCE_FLAGS

if TYPE_CHECKING:
    from edgetpu_pipeline.recipe import Recipe
    from edgetpu_pipeline.records.device import DeviceRun, Latency
    from edgetpu_pipeline.records.report import Report

CONNECTION_FLAGS = (
    Flag("board", "user@host, user@host:port, or an alias from the ssh configuration.", key="board.host"),
    Flag("identity", "A private key, beside those of ssh, its agent and mdt.", "input_path", "board.identity"),
    Flag("trust-host-key", "Trust a new board whose key has this SHA256: fingerprint.", key="board.host_key"),
    Flag("python", "The Python that runs the model. Default on a board: python3.", key="board.python"),
    Flag("timeout", "Seconds to wait for each answer or command. Default: 120.", key="board.timeout_seconds"),
)

RELEASE_FLAGS = (
    Flag("folder", "Where the releases lie on the board. Default: ~/edgetpu/NAME.", key="board.folder"),
    Flag("restart", "A shell command to run on the board after the switch.", key="board.restart"),
)

CHECK_FLAGS = (
    *SOURCE_FLAGS,
    *DATA_FLAGS,
    OUT,
    COMPILER,
    *CONNECTION_FLAGS,
    Flag("device", "usb, pci, usb:N, pci:N or :N; for a benchmark, also cpu.", key="board.device"),
    Flag("runs", "How many inferences are timed. Default: 200.", key="board.runs"),
    Flag("skip-accuracy", "Check latency and parity only, with no source or data.", "switch", "board.skip_accuracy"),
    MAX_ACCURACY_DROP,
    Flag("max-latency-ms", "Gate: the median on the Edge TPU.", key="gates.max_latency_ms"),
    Flag("max-parity-steps", "Gate: distance from the CPU's outputs. Default: measured.", key="gates.max_parity_steps"),
)


def chosen_build(flags: RecipeFlags) -> tuple["Recipe", "Report | None"]:
    """`--out` with no recipe or model stands for the finished build in that folder, as it is."""
    from edgetpu_pipeline.recipe import Recipe
    from edgetpu_pipeline.records.report import REPORT_FILE, Report
    from edgetpu_pipeline.stages.publish import previous_report

    folder = flags.overrides.get("output.folder")
    if flags.path or "model" in flags.overrides or folder is None:
        return flags.load(), None
    report = previous_report(folder)  # This also finishes a publication that was cut short.
    if not (folder / REPORT_FILE).is_file():
        raise InputError(f"There is no build in {folder}.", "Check --out, or add the --recipe to build.")
    report = report or Report.load(folder)
    # A report never chooses a board, nor a command to run on one.
    return Recipe.model_validate(report.recipe | {"board": {}}).overridden(flags.overrides), report


def show_run(run: "DeviceRun") -> None:
    from edgetpu_pipeline.records.base import PROVENANCE_WORDS, figure_text
    from edgetpu_pipeline.report.terminal import accuracy_table, gate_table, notice_lines

    show(
        f"Device       {run.device}",
        f"Software     {', '.join(f'{name} {version}' for name, version in run.versions.items())}",
        f"Latency      {_latency_text(run.latency)}, {PROVENANCE_WORDS[run.provenance]}",
    )
    if run.tail_latency:
        show(f"Tail         p50 {figure_text(run.tail_latency.p50)}, {PROVENANCE_WORDS['cpu']}")
    if run.clock:
        show(f"Clock        {figure_text(run.clock)}, going by the link and the installed driver")
    if run.temperature:
        show(f"Temperature  {figure_text(run.temperature)}")
    if run.accuracy:
        show("", accuracy_table(run.accuracy))
    show("", gate_table(run.gates))
    if run.notices:
        show("", notice_lines(run.notices))


def _latency_text(latency: "Latency") -> str:
    from edgetpu_pipeline.records.base import figure_text

    percentiles = ", ".join(f"{name} {figure_text(getattr(latency, name))}" for name in ("p50", "p90", "p99"))
    return f"first {figure_text(latency.first)}; {percentiles} over {latency.runs} runs"
