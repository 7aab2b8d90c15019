"""What a verdict is, and what it rests on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Operator

Status = Literal["maps", "refused", "unknown"]
Basis = Literal["seen", "reported", "documented", "inferred", "none"]
Check = Callable[[Operator, Target], str | None]


@dataclass(frozen=True)
class Evidence:
    """`seen` is in a real compiled file or log; `reported` is someone's word, with no file to check."""

    basis: Basis
    detail: str

    def __str__(self) -> str:
        return f"{'No evidence' if self.basis == 'none' else self.basis.capitalize()}: {self.detail}"


@dataclass(frozen=True)
class Verdict:
    status: Status
    rule: str
    reason: str
    evidence: str
    remedy: str = ""
    basis: Basis = "none"


@dataclass(frozen=True)
class Rule:
    """A check that gives its reason when it applies to an operator. With no `kinds`, it is put to every operator."""

    check: Check
    status: Status
    kinds: tuple[str, ...]
    condition: str
    evidence: Evidence
    remedy: str
    as_stored: bool  # It concerns types or versions, which quantization decides afresh.

    @property
    def name(self) -> str:
        return self.check.__name__.replace("_", "-")

    def verdict(self, op: Operator, target: Target) -> Verdict | None:
        reason = self.check(op, target)
        if not reason:
            return None
        return Verdict(self.status, self.name, reason, str(self.evidence), self.remedy, self.evidence.basis)


def rule(
    status: Status, kinds: str = "", *, when: str, evidence: Evidence, remedy: str, as_stored: bool = False
) -> Callable[[Check], Rule]:
    """Make a rule of a check. `kinds` has spaces between its names; `when` is the condition, for the docs."""
    return lambda check: Rule(check, status, tuple(kinds.split()), when, evidence, remedy, as_stored)


def seen(detail: str) -> Evidence:
    return Evidence("seen", detail)


def reported(detail: str) -> Evidence:
    return Evidence("reported", detail)


def documented(detail: str = "Google's table of supported operations.") -> Evidence:
    return Evidence("documented", detail)


def inferred(detail: str) -> Evidence:
    return Evidence("inferred", detail)


def lacking(detail: str) -> Evidence:
    return Evidence("none", detail)
