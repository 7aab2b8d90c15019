"""What a regression run found."""

from collections import Counter
from typing import Literal

from pydantic import Field

from edgetpu_pipeline.commands.regress.baseline import Reading
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.records.base import Record
from edgetpu_pipeline.support.wording import counted, listed

Status = Literal["passed", "failed", "error", "updated", "skipped"]

STATUS_WORDS: dict[Status, str] = {
    "failed": "failed",
    "error": "broken",
    "passed": "passed",
    "updated": "updated",
    "skipped": "left out",
}


class Check(Record):
    """One comparison. A figure that the baseline lacks is `new`; one that the run lacks is `not_made`, and fails."""

    name: str
    status: Literal["passed", "improved", "new", "failed", "not_made"]
    message: str
    baseline: Reading | None = None
    current: Reading | None = None

    @property
    def fails(self) -> bool:
        return self.status in ("failed", "not_made")


class ModelResult(Record):
    name: str
    time: str  # ISO 8601, UTC.
    status: Status
    exit_code: int = 0
    seconds: float = 0
    note: str = ""  # What the checks do not say: why it is broken or left out, or what to do.
    checks: tuple[Check, ...] = ()
    causes: tuple[str, ...] = ()
    diff: tuple[str, ...] = ()  # Of a baseline that was updated.
    has_report: bool = False

    @property
    def failures(self) -> tuple[Check, ...]:
        return tuple(check for check in self.checks if check.fails)

    @property
    def findings(self) -> tuple[str, ...]:
        """The messages to show for this model. There are none if nothing changed."""
        notable = self.failures or tuple(check for check in self.checks if check.status == "improved")
        return tuple(filter(None, (*(check.message for check in notable), *self.causes, self.note)))


class Shard(Record):
    index: int
    count: int

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


class Sources(Record):
    """What a shard's verdicts rest on. The hashes go by the models' names."""

    folders: tuple[str, ...]  # Where the recipes were: in full, and as it was given.
    inputs: dict[str, str]  # Of all models, whichever shard builds them.
    baselines: dict[str, str]


class Run(Record):
    format_version: Literal[1] = 1
    shard: Shard | None = None
    plan: str  # A hash of all the recipes, whichever shard builds them.
    results: tuple[ModelResult, ...]
    sources: Sources | None = Field(default=None, exclude_if=lambda sources: sources is None)

    @property
    def exit_code(self) -> int:
        if self._checked_nothing:
            return InputError.exit_code
        return max((result.exit_code for result in self.results), default=0)

    @property
    def worst_first(self) -> list[ModelResult]:
        return sorted(self.results, key=lambda result: list(STATUS_WORDS).index(result.status))

    @property
    def headline(self) -> str:
        if self._checked_nothing:
            return "Nothing was checked: every recipe was left out."
        if at_fault := [result.name for result in self.results if result.exit_code]:
            return f"{listed(at_fault)} {'needs' if len(at_fault) == 1 else 'need'} attention."
        if updated := sum(result.status == "updated" for result in self.results):
            return f"Updated {counted(updated, 'baseline')}."
        return "No regression."

    @property
    def tally(self) -> str:
        counts = Counter(result.status for result in self.results)
        tally = ", ".join(f"{counts[status]} {words}" for status, words in STATUS_WORDS.items() if counts[status])
        return (tally or "no models") + (f" in shard {self.shard}" if self.shard else "")

    @property
    def _checked_nothing(self) -> bool:
        return not self.shard and all(result.status == "skipped" for result in self.results)
