"""What the compiler did."""

from typing import Literal

from edgetpu_pipeline.records.base import Figure, Record


class CompileAttempt(Record):
    flags: tuple[str, ...] = ()
    succeeded: bool
    failure: str | None = None
    explanation: str = ""


class Compilation(Record):
    status: Literal["compiled", "failed", "no_compiler"]
    command: str  # Run in the output folder, it compiles the model.
    compiler_version: str | None = None
    min_runtime_version: int | None = None
    cpu_operators: Figure | None = None
    cached_bytes: Figure | None = None
    streamed_bytes: Figure | None = None
    attempts: tuple[CompileAttempt, ...] = ()
    cause: str = ""
    remedy: str = ""
