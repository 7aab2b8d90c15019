"""Compares a build with its baseline, figure by figure."""

import math
from collections.abc import Iterator, Sequence
from itertools import zip_longest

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
    if abs(loss) <= allowed or math.isclose(abs(loss), allowed):
        message = f"{new.label} is {after}; the baseline has {before}."
        return Check(name=new.label, status="passed", message=message, baseline=old, current=new)
    message = f"{new.label} {'rose' if new.value > old.value else 'fell'} from {before} to {after}"
    if loss < 0:
        return Check(name=new.label, status="improved", message=f"{message}, a gain.", baseline=old, current=new)
    if allowed:
        message += f", by more than the {amount(allowed, 'points' if old.unit == '%' else old.unit)} allowed"
    return Check(name=new.label, status="failed", message=f"{message}.", baseline=old, current=new)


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
    if changes := list(contract_changes(old, new)):
        return Check(name=CONTRACT, status="failed", message=f"The {CONTRACT} changed: {'; '.join(changes)}.")
    return Check(name=CONTRACT, status="passed", message="The inputs and outputs are as they were.")


def contract_changes(old: Contract, new: Contract) -> Iterator[str]:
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
