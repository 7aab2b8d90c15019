"""The `selftest` task."""

from collections.abc import Sequence
from pathlib import Path

from edgetpu_pipeline.errors import GateError
from edgetpu_pipeline.tasks.board import CONNECTION_FLAGS, with_one_target
from edgetpu_pipeline.tasks.command import command
from edgetpu_pipeline.tasks.console import show, showing_progress
from edgetpu_pipeline.tasks.flags import COMPILER, RECIPE, Flag, RecipeFlags


@command(
    "selftest",
    RECIPE,
    COMPILER,
    *CONNECTION_FLAGS,
    Flag("device", "The Coral: usb, pci, usb:N, pci:N or :N.", key="board.device"),
    Flag("only", "Try only the forms with this text in their names, or `timing`. Repeatable.", "list"),
    Flag("out", "A folder, or a .json file, for a copy of the findings.", "output_path"),
)
def selftest(recipe: RecipeFlags, only: Sequence[str] = (), out: Path | None = None) -> int:
    """Try every form of operator on the compiler and on a Coral, so that later builds avoid those that fail."""
    from edgetpu_pipeline.commands import selftest as testing
    from edgetpu_pipeline.selftest.findings import save_selftest, selftest_file
    from edgetpu_pipeline.selftest.summary import summary

    with showing_progress():
        run = testing.selftest(with_one_target(recipe).load(), only)
    show(*summary(run.found, run.why_no_coral))
    show("", f"Builds on this machine now use {selftest_file()}. It holds nothing private.")
    if out:
        copy = out if out.suffix == ".json" else out / selftest_file().name
        save_selftest(run.kept, copy)
        show(f"A copy is in {copy}.")
    return 0 if run.found.passed else GateError.exit_code
