"""Compares a build with its baseline, figure by figure, or updates the baseline and lists what changed."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

from edgetpu_pipeline.commands.regress.baseline import Baseline, BaselinePort, Contract, Reading
from edgetpu_pipeline.commands.regress.readings import allowance
from edgetpu_pipeline.commands.regress.results import Check
from edgetpu_pipeline.support.wording import amount, shape_text

CONTRACT = "I/O contract"


def compare(baseline: Baseline, current: Baseline) -> tuple[Check, ...]:
    unmatched = {reading.key: reading for reading in current.figures}
    close_choice = baseline.methods != current.methods and baseline.hashes == current.hashes
    checks = [
        _compared(old, new, allowance(old, close_choice))
        if (new := unmatched.pop(old.key, None))
        else _not_made(old, current.figures)
        for old in baseline.figures
    ]
    return (*checks, *map(first_reading, unmatched.values()), _contract(baseline.contract, current.contract))


def first_reading(new: Reading) -> Check:
    message = f"{new.label} is {amount(new.value, new.unit)}, and has no baseline."
    return Check(name=new.label, status="new", message=message, current=new)


def _compared(old: Reading, new: Reading, allowed: float) -> Check:
    loss = old.value - new.value if new.better == "higher" else new.value - old.value
    before, after = amount(old.value, old.unit), amount(new.value, new.unit)
    check = partial(Check, name=new.label, baseline=old, current=new)
    if abs(loss) <= allowed or math.isclose(abs(loss), allowed):
        return check(status="passed", message=f"{new.label} is {after}; the baseline has {before}.")
    message = f"{new.label} {'rose' if new.value > old.value else 'fell'} from {before} to {after}"
    if loss < 0:
        return check(status="improved", message=f"{message}, a gain.")
    if allowed:
        message += f", by more than the {amount(allowed, 'points' if old.unit == '%' else old.unit)} allowed"
    return check(status="failed", message=f"{message}.")


def _not_made(old: Reading, current: Sequence[Reading]) -> Check:
    device = next((reading.device for reading in current if reading.device), None)
    if old.device and device != old.device:
        why = f"this run measured on {device}" if device else "this run had no board (--board)"
    elif old.provenance == "compiler":
        why = "this run had no compiler"
    else:
        why = "this build has no such figure"
    message = f"{old.label} is in the baseline, and could not be checked: {why}."
    return Check(name=old.label, status="not_made", message=message, baseline=old)


def _contract(old: Contract, new: Contract) -> Check:
    if changes := list(_contract_changes(old, new)):
        return Check(name=CONTRACT, status="failed", message=f"The {CONTRACT} changed: {'; '.join(changes)}.")
    return Check(name=CONTRACT, status="passed", message="The inputs and outputs are as they were.")


def _contract_changes(old: Contract, new: Contract) -> Iterator[str]:
    if bool(old.front_inputs) != bool(new.front_inputs):
        yield "the model now has a front" if new.front_inputs else "the model no longer has a front"
    else:
        yield from _port_changes("front input", old.front_inputs, new.front_inputs)
    if old.state != new.state:
        yield "other outputs are fed back as the state"
    yield from _port_changes("input", old.inputs, new.inputs)
    yield from _port_changes("output", old.outputs, new.outputs)
    if old.tail != new.tail:
        yield f"the tail was {old.tail}, and is now {new.tail}"
    else:
        yield from _port_changes("tail output", old.tail_outputs, new.tail_outputs)
    if old.class_names != new.class_names:
        yield "the class names or their order differ"


def _port_changes(side: str, before: Sequence[BaselinePort], after: Sequence[BaselinePort]) -> Iterator[str]:
    old_names, new_names = [port.name for port in before], [port.name for port in after]
    if old_names != new_names and sorted(old_names) == sorted(new_names):
        yield f"the {side} order was {', '.join(old_names)}, and is now {', '.join(new_names)}"
        after = sorted(after, key=lambda port: old_names.index(port.name))
    for index, (old, new) in enumerate(zip_longest(before, after)):
        if old != new:
            yield f"{side} {index} was {_described(old)}, and is now {_described(new)}"


def _described(port: BaselinePort | None) -> str:
    if port is None:
        return "absent"
    return f"{port.name} ({port.dtype} {shape_text(port.shape)}{f', by {port.resize}' if port.resize else ''})"


class Update(NamedTuple):
    baseline: Baseline
    diff: tuple[str, ...]
    kept: tuple[Reading, ...]


def updated(old: Baseline | None, current: Baseline, drop_unmeasured: bool) -> Update:
    """Return the new baseline. It keeps the user's tolerances, and the figures that this run could not measure."""
    before = {reading.key: reading for reading in old.figures} if old else {}
    figures = tuple(
        new.model_copy(update={"tolerance": before[new.key].tolerance}) if new.key in before else new
        for new in current.figures
    )
    available = {_requirements(reading) for reading in figures}
    kept = (
        ()
        if drop_unmeasured
        else tuple(reading for reading in before.values() if _requirements(reading) not in available)
    )
    absent_tools = {tool: version for tool, version in old.tools.items() if tool not in current.tools} if old else {}
    tools = current.tools | absent_tools if kept else current.tools
    baseline = current.model_copy(update={"figures": (*figures, *kept), "tools": tools})
    return Update(baseline, tuple(_diff(before, baseline, old)), kept)


def _requirements(reading: Reading) -> tuple[str | None, bool]:
    """Return the device that this reading needs, and whether it needs a compiler."""
    return reading.device, reading.provenance == "compiler"


def _diff(before: dict[tuple, Reading], new: Baseline, old: Baseline | None) -> Iterator[str]:
    after = {reading.key: reading for reading in new.figures}
    for key in before | after:
        was, now = before.get(key), after.get(key)
        if not (was and now and was.value == now.value):
            yield from (_line(sign, reading) for sign, reading in (("-", was), ("+", now)) if reading)
    for change in _contract_changes(old.contract, new.contract) if old else ():
        yield f"! {CONTRACT}: {change}"


def _line(sign: str, reading: Reading) -> str:
    return f"{sign} {reading.label}: {reading.value:,} {reading.unit}".rstrip()
