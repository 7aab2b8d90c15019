"""The terminal: results on standard output, and one line of progress on standard error."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from edgetpu_pipeline.support.progress import Step, listening

if TYPE_CHECKING:
    from rich.console import RenderableType

_CONTROL_CODES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def without_control_codes(text: str) -> str:
    """A name from a file could otherwise steer the terminal. Lines and tabs stay."""
    return _CONTROL_CODES.sub(" ", text)


def show(*renderables: "RenderableType") -> None:
    """Print results. Strings are never read as markup, so users' names stay text."""
    from rich.console import Console
    from rich.segment import Segment, Segments

    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 120)
    with console.capture() as captured:
        for renderable in renderables:
            if isinstance(renderable, str):
                console.print(without_control_codes(renderable), soft_wrap=True)
            else:  # Segments hold the text apart from our own colours.
                segments = console.render(renderable)
                console.print(Segments(Segment(without_control_codes(each.text), each.style) for each in segments))
    for line in captured.get().splitlines():
        print(line.rstrip())  # Tables pad every line to the full width.


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show progress as one live line on a terminal, or as a line for each new activity in a log."""
    with (_live_line if sys.stderr.isatty() else _plain_lines)():
        yield


@contextmanager
def _plain_lines() -> Iterator[None]:
    seen: set[str] = set()

    def print_once(step: Step) -> None:
        if step.activity not in seen:
            seen.add(step.activity)
            activity = without_control_codes(step.activity)
            print(f"Warning: {activity}" if step.is_warning else f"{activity}...", file=sys.stderr, flush=True)

    with listening(print_once):
        yield


@contextmanager
def _live_line() -> Iterator[None]:
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as line:
        task = line.add_task("Starting", total=None)

        def update(step: Step) -> None:
            activity = without_control_codes(step.activity)
            if step.is_warning:
                line.console.print(f"Warning: {activity}", markup=False, highlight=False, style="yellow")
            else:
                line.update(task, description=activity + (f" {step.done}/{step.total}" if step.total else ""))

        with listening(update):
            yield
