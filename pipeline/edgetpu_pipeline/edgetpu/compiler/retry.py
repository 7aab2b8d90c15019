"""Calls the compiler again with the remedies that fit, until the model maps or the time is spent."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from edgetpu_pipeline.edgetpu.compiler import bisect as diagnosis
from edgetpu_pipeline.edgetpu.compiler.bisect import TOO_LARGE, UNEXPLAINED
from edgetpu_pipeline.edgetpu.compiler.run import Compiler, CompilerCall, CompilerRun, Fault, attempt
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.graph.kinds import WEIGHTED
from edgetpu_pipeline.records.compilation import CompileAttempt
from edgetpu_pipeline.records.compiler_log import STRANDED, CompilerLog
from edgetpu_pipeline.support import progress
from edgetpu_pipeline.support.wording import counted

Remedy = Callable[[Graph, CompilerLog], Graph | None]

BY_CHANCE = (*UNEXPLAINED, "no_output", "damaged_output")
_HEAVY_KINDS = (*WEIGHTED, "BATCH_MATMUL")
_LONGER_TIMEOUT = 3
_SEARCH_STEPS = 20
_GRACE_SECONDS = 2  # For compiler 16 to report its own time-out first.


class Retry:
    """After `run`, `best` is the result, `history` what was tried, and `fault` why the plain call failed, if it did."""

    def __init__(self, job: CompilerCall, compiler: Compiler, expected_on_cpu: int) -> None:
        self._compiler = compiler
        self._expected_on_cpu = expected_on_cpu
        self._deadline = time.monotonic() + job.settings.budget_seconds
        self.history: list[CompileAttempt] = []
        self.best = self._record(self._call(job, "Compiling"), "As built.")
        self.fault: Fault | None = None

    def run(self, remedies: Sequence[Remedy]) -> None:
        if self._failure in BY_CHANCE:
            self._try(self.best.job, "Once more, since the compiler can fail by chance.")
        if self._failure == "timeout":
            longer = self.best.job.settings.timeout_seconds * _LONGER_TIMEOUT
            self._try(self.best.job.with_settings(timeout_seconds=longer), "With a longer time-out.")
        if self._failure in UNEXPLAINED + TOO_LARGE and self.best.job.settings.multiple_subgraphs:
            self._try(self.best.job.with_settings(multiple_subgraphs=False), "With one subgraph.")
        for remedy in remedies:
            if self._falls_short and (graph := remedy(self.best.job.graph, self.best.log)):
                self._try(self.best.job.but(graph=graph), "With the refused operators legalized.")
        if self._strands_heavy_work():
            self._try(self.best.job.with_settings(multiple_subgraphs=True), "With several subgraphs.")
        if self.best.fault:
            self.fault = self._diagnosed(self.best.fault)
        if self._failure in UNEXPLAINED + TOO_LARGE and self.best.job.supports("--search_delegate"):
            step = max(len(self.best.job.graph.operators) // _SEARCH_STEPS, 1)
            self._try(self.best.job.but(search_step=step), "Leaving the last operators to the CPU, until it compiles.")

    @property
    def _failure(self) -> str | None:
        return self.best.fault.failure if self.best.fault else None

    @property
    def _falls_short(self) -> bool:
        return self.best.fault is not None or self.best.cpu_operators > self._expected_on_cpu

    @property
    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _strands_heavy_work(self) -> bool:
        """Each further subgraph costs a round trip, which only layers with weights repay."""
        job, rows = self.best.job, (row for model in self.best.logged for row in model.operators or ())
        possible = job.supports("--enable_multiple_subgraphs") and not job.settings.multiple_subgraphs
        return possible and self._falls_short and any(r.status == STRANDED and r.name in _HEAVY_KINDS for r in rows)

    def _try(self, job: CompilerCall, why: str) -> None:
        if self._seconds_left <= 0:
            return
        tried = self._record(self._call(job, f"Compiling, attempt {len(self.history) + 1}"), why)
        if not tried.fault and (self.best.fault or tried.cpu_operators < self.best.cpu_operators):
            self.best = tried

    def _call(self, job: CompilerCall, activity: str) -> CompilerRun:
        """The compiler's own time-out is for each segment and each step of a search, so it bounds nothing."""
        progress.announce(activity)
        allowed = job.settings.timeout_seconds * job.settings.segments + _GRACE_SECONDS
        return attempt(job, self._compiler, self._seconds_left if job.search_step else min(allowed, self._seconds_left))

    def _record(self, tried: CompilerRun, why: str) -> CompilerRun:
        fault = tried.fault
        outcome = fault.cause if fault else f"It left {counted(tried.cpu_operators, 'operator')} on the CPU."
        self.history.append(
            CompileAttempt(
                flags=tried.job.flags,
                succeeded=not fault,
                failure=fault.failure if fault else None,
                explanation=f"{why} {outcome}",
                cpu_operators=None if fault else tried.cpu_operators,
            )
        )
        return tried

    def _diagnosed(self, fault: Fault) -> Fault:
        graph = self.best.job.graph
        if fault.failure in TOO_LARGE:
            finding = diagnosis.largest_activations(graph)
        elif fault.failure in UNEXPLAINED:
            finding = self._bisected(graph)
        else:
            finding = diagnosis.operator_in_log(graph, self.best.log)
        return replace(fault, cause=f"{fault.cause} {finding}".strip())

    def _bisected(self, graph: Graph) -> str:
        settings = self.best.job.settings
        if (settings.segments > 1 or settings.co_compile) and self._compiles(graph):
            return f"The model does compile {'in one piece' if settings.segments > 1 else 'by itself'}."
        return diagnosis.find_failing_operator(graph, self._compiles)

    def _compiles(self, graph: Graph) -> bool | None:
        if self._seconds_left <= 0:
            return None
        job = self.best.job.but(graph=graph).with_settings(segments=1, co_compile=())
        fault = self._call(job, "Looking for the operator that the compiler fails on").fault
        if fault and self._seconds_left <= 0:
            return None
        return fault is None or fault.failure == "nothing_mapped"
