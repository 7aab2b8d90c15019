"""`regress`: build every recipe, and compare each with its baseline."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.tasks.command import command
from edgetpu_pipeline.tasks.console import show, showing_progress
from edgetpu_pipeline.tasks.flags import COMPILER, REQUIRE_COMPILER, Flag


def _from_one_to(most: int, flag: str) -> Callable[[int], int]:
    def checked(value: int) -> int:
        if not 1 <= value <= most:
            raise InputError(f"--{flag} is {value}.", f"Give a number from 1 to {most}.")
        return value

    return checked


@command(
    "regress",
    Flag("folder", "Where the recipes are. Default: models.", "input_path"),
    Flag("out", "Where the results go. Default: build/nightly.", "output_path"),
    Flag("history", "The history to append to. Default: history.jsonl in --out.", "output_path"),
    Flag("update-baseline", "Accept the new figures, and show what changes.", "switch"),
    Flag("drop-unmeasured", "In an update, remove board and compiler figures that this run lacks.", "switch"),
    Flag("downloads", "Also build the recipes that download their files.", "switch"),
    Flag("board", "user@host: measure latency and accuracy there too."),
    Flag("device", "usb, pci, usb:N, pci:N or cpu: on --board, else in this machine."),
    replace(COMPILER, key=None),
    replace(REQUIRE_COMPILER, key=None),
    Flag("jobs", "How many models to build at once. Default: 1.", "integer", convert=_from_one_to(256, "jobs")),
    Flag("timeout", "Seconds for each model. Default: 3600.", "integer", convert=_from_one_to(604_800, "timeout")),
    Flag("shard", "i/n: build only the i-th of n shares of the models."),
    Flag("merge", "Build nothing: join the shards' results found in this folder. Repeatable.", "list"),
)
def regress(merge: list[str] | None = None, **flags: Any) -> int:
    """Build every recipe in a folder, and compare each with the baseline.json beside it."""
    from edgetpu_pipeline.commands.regress import merge as merging
    from edgetpu_pipeline.commands.regress import run as running
    from edgetpu_pipeline.commands.regress.plan import Options
    from edgetpu_pipeline.commands.regress.terminal import summary

    options = Options.from_flags(flags, merging=bool(merge))
    with showing_progress():
        run = merging.merge([Path(place) for place in merge], options) if merge else running.regress(options)
    show(*summary(run, options.out))
    return run.exit_code
