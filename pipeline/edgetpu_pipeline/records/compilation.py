"""What the compiler did."""

from typing import Literal

from edgetpu_pipeline.records.base import Figure, Record
from edgetpu_pipeline.records.compiler_log import Explanation, OperatorRow


class CompileAttempt(Record):
    flags: tuple[str, ...] = ()
    succeeded: bool
    failure: str | None = None  # As in a log, or "no_output", "damaged_output" or "nothing_mapped".
    explanation: str = ""
    cpu_operators: int | None = None


class Disagreement(Record):
    """How many operators of one kind were predicted on the CPU, and how many the compiler left there."""

    kind: str
    predicted: int
    real: int
    statuses: tuple[str, ...] = ()


class Compilation(Record):
    status: Literal["compiled", "failed", "no_compiler"]
    command: str  # Run in the output folder, it compiles the model.
    compiler_version: str | None = None
    min_runtime_version: int | None = None
    cpu_operators: Figure | None = None  # All of them, those expected there included.
    cached_bytes: Figure | None = None
    streamed_bytes: Figure | None = None
    subgraphs: int | None = None
    operators: tuple[OperatorRow, ...] = ()
    explanations: tuple[Explanation, ...] = ()  # Of the statuses in `operators`.
    disagreements: tuple[Disagreement, ...] = ()
    attempts: tuple[CompileAttempt, ...] = ()
    cause: str = ""
    remedy: str = ""
