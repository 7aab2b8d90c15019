"""The `adopt` task."""

from pathlib import Path
from typing import Any

from edgetpu_pipeline.errors import GateError, InputError
from edgetpu_pipeline.tasks.command import command
from edgetpu_pipeline.tasks.console import show
from edgetpu_pipeline.tasks.flags import Flag


@command(
    "adopt",
    Flag("file", "The compiled .tflite file, or any one of its segments.", "input_path", positional=True),
    Flag("out", "The folder of the build that it was compiled from.", "output_path"),
    Flag("log", "The compiler's log. Default: the .log file beside FILE, if any.", "input_path"),
    Flag("max-cpu-operators", "Gate: operators left on the CPU. Default: the build's.", "integer"),
    Flag("skip-weights", "Do not look for the build's weights in the file.", "switch"),
)
def adopt(
    file: Path, out: Path | None = None, log: Path | None = None, skip_weights: bool = False, **gates: Any
) -> int:
    """Take a file that was compiled elsewhere, such as on Colab, into its build."""
    from edgetpu_pipeline.commands import adopt as adopting
    from edgetpu_pipeline.records.report import REPORT_FILE
    from edgetpu_pipeline.report.terminal import summary

    if out is None or not (out / REPORT_FILE).is_file():
        cause = f"There is no build in {out}." if out else "No build is named."
        raise InputError(cause, "Give --out the folder of the build that the file was compiled from.")
    report = adopting.adopt(file, out, log, {f"gates.{key}": value for key, value in gates.items()}, skip_weights)
    show(summary(report, out.absolute()))
    return 0 if report.passed else GateError.exit_code
