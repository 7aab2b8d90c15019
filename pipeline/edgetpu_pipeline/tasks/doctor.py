"""The `doctor` task."""

from pathlib import Path
from typing import TYPE_CHECKING

from edgetpu_pipeline.errors import ToolError
from edgetpu_pipeline.tasks.command import command
from edgetpu_pipeline.tasks.console import show
from edgetpu_pipeline.tasks.flag import Flag

if TYPE_CHECKING:
    from rich.table import Table

    from edgetpu_pipeline.commands.doctor import Finding


@command("doctor", Flag("compiler", "The path of edgetpu_compiler.", "input_path"))
def doctor(compiler: Path | None = None) -> int:
    """Say what is installed, what is missing, and how to get it.

    Exits with 3 only if no model could be built.
    """
    from edgetpu_pipeline.commands.doctor import examine

    findings = list(examine(compiler))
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
