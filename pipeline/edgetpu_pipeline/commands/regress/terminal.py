"""A run as lines for the terminal: one for each model, and more only where there is something to say."""

from collections.abc import Iterator
from pathlib import Path

from rich.padding import Padding
from rich.text import Text

from edgetpu_pipeline.commands.regress.publish import INDEX_FILE
from edgetpu_pipeline.commands.regress.results import STATUS_WORDS, Run

_STATUS_STYLES = {"failed": "bold red", "error": "bold red", "passed": "green", "updated": "cyan", "skipped": "dim"}
_DIFF_STYLES = {"-": "red", "+": "green", "!": "yellow"}
_MARGIN = 10


def summary(run: Run, out: Path) -> Iterator[Text | Padding]:
    for result in reversed(run.worst_first):  # The worst comes last, where the eye is.
        yield Text.assemble((STATUS_WORDS[result.status].ljust(_MARGIN), _STATUS_STYLES[result.status]), result.name)
        lines = (*(Text(line, _DIFF_STYLES[line[0]]) for line in result.diff), *map(Text, result.findings))
        yield from (Padding(line, (0, 0, 0, _MARGIN), expand=False) for line in lines)
    yield Text.assemble("\n", (run.headline, "bold red" if run.exit_code else "bold green"), f" ({run.tally})")
    yield Text(f"Figures and trends: {out / INDEX_FILE}")
