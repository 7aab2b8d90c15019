"""The tasks that set up a project or a machine: `init`, `doctor` and `install-compiler`."""

import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.tasks.command import command
from edgetpu_pipeline.tasks.console import show, showing_progress
from edgetpu_pipeline.tasks.flags import COMPILER, DATA_FLAGS, SOURCE_FLAGS, Flag, RecipeFlags

if TYPE_CHECKING:
    from rich.table import Table

    from edgetpu_pipeline.commands.doctor import Finding

_OUT = Flag("out", "The recipe's folder or file. Default: models/NAME.", "output_path")

_UNATTENDED = "To accept them without being asked, add --accept-licence."


@command("init", *SOURCE_FLAGS, *DATA_FLAGS, _OUT)
def init(recipe: RecipeFlags, out: Path | None = None) -> None:
    """Write a commented recipe for a model."""
    from edgetpu_pipeline.commands.init import write_initial_recipe
    from edgetpu_pipeline.report.terminal import short_path

    if recipe.path or "model" not in recipe.overrides:
        raise InputError("init makes a new recipe from a model.", "Give --model PATH, and no --recipe.")
    with showing_progress():
        file = short_path(write_initial_recipe(recipe.load(), out))
    show(f"Wrote {file}. Check its [data] and [preprocess], then run:")
    show(f"  edgetpu-pipeline build-edgetpu --recipe {shlex.quote(file)}")


@command(
    "doctor",
    replace(COMPILER, key=None),
    Flag("open-coral", "Also open a USB Coral. That resets it, so stop any program that uses it.", "switch"),
)
def doctor(compiler: Path | None = None, open_coral: bool = False) -> int:
    """Say what is installed, what is missing, and how to get it.

    Exits with 3 only if no model could be built.
    """
    from edgetpu_pipeline.commands.doctor import examine

    findings = list(examine(compiler, open_coral))
    show(_table(findings))
    return ToolError.exit_code if any(finding.essential and not finding.present for finding in findings) else 0


def _table(findings: list["Finding"]) -> "Table":
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for fixed in (True, True, False):
        table.add_column(no_wrap=fixed, overflow="fold")
    for finding in findings:
        advice = "" if finding.present else f"\nNeeded for {finding.needed_for}. {finding.remedy}"
        status = Text("ok", "green") if finding.present else Text("missing", "yellow")
        table.add_row(status, Text(finding.name, "bold"), Text(finding.detail + advice))
    return table


@command(
    "install-compiler",
    Flag("source", "A URL, or a .tar.gz, .zip or .deb file. Default: a public mirror of 16.0."),
    Flag("sha256", "The archive's checksum. Default: that of the mirror's 16.0."),
    Flag("accept-licence", "Accept Google's licence terms without being asked.", "switch"),
)
def install_compiler(source: str | None = None, sha256: str | None = None, accept_licence: bool = False) -> None:
    """Install Google's edgetpu_compiler into the cache, where builds find it.

    The archive's checksum is checked and its licence terms are shown first. It needs no root.
    """
    from edgetpu_pipeline.edgetpu.compiler import install
    from edgetpu_pipeline.edgetpu.compiler.run import locate_compiler
    from edgetpu_pipeline.support.wording import printable

    def accept(terms: str) -> None:
        show(*map(printable, terms.splitlines()), "")
        if not accept_licence and not _agrees():
            raise InputError("The licence terms were not accepted, so nothing was installed.", _UNATTENDED)

    if not accept_licence and not sys.stdin.isatty():
        show(install.LICENCE_SUMMARY)
        raise InputError("There is no terminal on which to ask whether you accept the licence terms.", _UNATTENDED)
    source = source or install.DEFAULT_SOURCE
    show(f"Installing the compiler from {source}", "")
    launcher = install.install_compiler(source, sha256 or install.DEFAULT_SHA256, accept)
    show(f"Installed {launcher}")
    if (preferred := locate_compiler()) != launcher.resolve():
        show(f"Builds find {preferred} first. To use the new one, give its path as --compiler.")


def _agrees() -> bool:
    try:
        return input("Do you accept these terms? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False
