"""Keeps the selftest's file, and tells what it says of an operator."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from edgetpu_pipeline.edgetpu.target.forms import Form, elements, form_of
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.records.selftest import ProbeResult, Selftest
from edgetpu_pipeline.support.files import cache_folder, read_bytes, sha256, write_atomically

_DIGEST_LENGTH = 12


def selftest_file() -> Path:
    return cache_folder() / "selftest.json"


def load_selftest() -> Selftest | None:
    """A damaged file is an error, since it may have told of a form that the Coral miscomputes."""
    if not (file := selftest_file()).exists():
        return None
    try:
        return Selftest.model_validate_json(read_bytes(file).decode("utf-8-sig"))
    except (ValidationError, UnicodeError) as error:
        raise InputError(
            f"{file} is damaged, or from a later release, so the forms that fail on this machine are not known.",
            "Run `edgetpu-pipeline selftest` again, or delete the file.",
        ) from error


def save_selftest(selftest: Selftest, file: Path) -> None:
    """With one probe to a line."""
    head = selftest.model_dump_json(indent=1, exclude={"probes"}).removesuffix("\n}")
    lines = ",\n".join(f"  {probe.model_dump_json(exclude_defaults=True)}" for probe in selftest.probes)
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, f'{head},\n "probes": [\n{lines}\n ]\n}}\n')


def digest(selftest: Selftest | None) -> str | None:
    return sha256(selftest.model_dump_json().encode())[:_DIGEST_LENGTH] if selftest else None


class Findings:
    """An operator is judged by the probes that are most like it: in form first, and then in size."""

    def __init__(self, selftest: Selftest) -> None:
        self._compiled = _by_form(selftest.probes)
        self._run = _by_form(probe for probe in selftest.probes if probe.computed)

    def miscomputed(self, op: Operator) -> ProbeResult | None:
        return next((probe for probe in _nearest(op, self._run) if probe.is_miscomputed), None)

    def refused(self, op: Operator) -> ProbeResult | None:
        return next((probe for probe in _nearest(op, self._compiled) if probe.is_newly_refused), None)

    def is_faulty(self, op: Operator) -> bool:
        return bool(self.miscomputed(op) or self.refused(op))


def _by_form(probes: Iterable[ProbeResult]) -> dict[Form, list[ProbeResult]]:
    found = defaultdict(list)
    for probe in sorted(probes, key=lambda probe: probe.elements):
        found[Form.named(probe.form)].append(probe)
    return found


def _nearest(op: Operator, tried: dict[Form, list[ProbeResult]]) -> list[ProbeResult]:
    """Of each of the most specific forms that include the operator's, the next probe down in size and the next up."""
    if (form := form_of(op)) is None:
        return []
    general, size, nearest = [each for each in tried if each.includes(form)], elements(op), []
    for each in general:
        if not any(other != each and each.includes(other) for other in general):
            nearest += [probe for probe in tried[each] if probe.elements <= size][-1:]
            nearest += [probe for probe in tried[each] if probe.elements >= size][:1]
    return nearest
