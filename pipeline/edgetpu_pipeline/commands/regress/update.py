"""Accepts a build as the new baseline, and says what that changes."""

from collections.abc import Iterator
from typing import NamedTuple

from edgetpu_pipeline.commands.regress.baseline import Baseline, Reading
from edgetpu_pipeline.commands.regress.compare import CONTRACT, contract_changes


class Update(NamedTuple):
    baseline: Baseline
    diff: tuple[str, ...]
    kept: tuple[Reading, ...]


def updated(old: Baseline | None, current: Baseline, drop_unmeasured: bool) -> Update:
    """Figures that need a board or a compiler outlive a run that had none, and so do the user's tolerances."""
    before = {reading.key: reading for reading in old.figures} if old else {}
    figures = tuple(
        new.model_copy(update={"tolerance": before[new.key].tolerance}) if new.key in before else new
        for new in current.figures
    )
    means = {_means(reading) for reading in figures}
    kept = () if drop_unmeasured else tuple(reading for reading in before.values() if _means(reading) not in means)
    absent_tools = {tool: version for tool, version in old.tools.items() if tool not in current.tools} if old else {}
    tools = current.tools | absent_tools if kept else current.tools
    baseline = current.model_copy(update={"figures": (*figures, *kept), "tools": tools})
    return Update(baseline, tuple(_diff(before, baseline, old)), kept)


def _means(reading: Reading) -> tuple[str | None, bool]:
    """What a run must have had to make this reading: which device, and whether a compiler."""
    return reading.device, reading.provenance == "compiler"


def _diff(before: dict[tuple, Reading], new: Baseline, old: Baseline | None) -> Iterator[str]:
    after = {reading.key: reading for reading in new.figures}
    for key in before | after:
        was, now = before.get(key), after.get(key)
        if not (was and now and was.value == now.value):
            yield from (_line(sign, reading) for sign, reading in (("-", was), ("+", now)) if reading)
    for change in contract_changes(old.contract, new.contract) if old else ():
        yield f"! {CONTRACT}: {change}"


def _line(sign: str, reading: Reading) -> str:
    return f"{sign} {reading.label}: {reading.value:,} {reading.unit}".rstrip()
