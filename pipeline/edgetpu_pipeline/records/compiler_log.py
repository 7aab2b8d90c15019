"""What a log of the compiler says."""

from collections import Counter
from typing import Literal

from pydantic import Field

from edgetpu_pipeline.records.base import Record

MAPPED = "Mapped to Edge TPU"
STRANDED = "More than one subgraph is not supported"

Failure = Literal[
    "crash",
    "dynamic_tensors",
    "internal_error",
    "large_activation_tensors",
    "no_reason_given",
    "not_quantized",
    "op_code_unknown",
    "op_prepare_failed",
    "op_version_unknown",
    "timeout",
    "unresolved_custom_op",
]


class OperatorRow(Record):
    name: str
    count: int
    status: str


class LoggedModel(Record):
    """One model or segment. A field is None unless the text states it."""

    input: str | None = None
    output: str | None = None
    total_ops: int | None = None
    ops_on_tpu: int | None = None
    ops_on_cpu: int | None = None
    subgraphs: int | None = None
    on_chip_used_bytes: int | None = None
    on_chip_remaining_bytes: int | None = None
    off_chip_bytes: int | None = None
    operators: tuple[OperatorRow, ...] | None = None
    # Only compilers 1.0 and 2.0 give this.
    on_chip_available_bytes: int | None = Field(default=None, exclude_if=lambda value: value is None)

    @property
    def cpu_kinds(self) -> Counter[str]:
        kinds: Counter[str] = Counter()
        for row in self.operators or ():
            if row.status != MAPPED:
                kinds[row.name] += row.count
        return kinds

    @property
    def cpu_count(self) -> int | None:
        """The operators left on the CPU, stated or implied. A summary that counts none has mapped them all."""
        if self.ops_on_cpu is not None:
            return self.ops_on_cpu
        if self.total_ops is not None and self.ops_on_tpu is not None:
            return self.total_ops - self.ops_on_tpu
        return self.cpu_kinds.total() if self.operators or self.total_ops is not None else None


class Explanation(Record):
    """One failure or status in the log, and what to do about it."""

    message: str
    meaning: str
    remedy: str = ""


class CompilerLog(Record):
    kind: Literal["log"] = "log"
    compiler_version: str | None = None
    succeeded: bool = False
    failure: Failure | None = None
    models: tuple[LoggedModel, ...] = ()
    explanations: tuple[Explanation, ...] = ()  # The failure comes first.
    failed_attempts: int = 0  # Those that the compiler's own search went on from.
    errors: tuple[str, ...] = ()
    unknown_lines: tuple[str, ...] = ()

    @property
    def refused_kinds(self) -> frozenset[str]:
        """The kinds that were refused for a fault of their own, not for following a refused operator."""
        rows = (row for model in self.models for row in model.operators or ())
        return frozenset(row.name for row in rows if row.status not in (MAPPED, STRANDED))
