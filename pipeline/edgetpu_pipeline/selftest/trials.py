"""Compiles a probe, runs it on a Coral against the CPU, and times it."""

from contextlib import ExitStack

from edgetpu_pipeline.board import device_parity as parity
from edgetpu_pipeline.board.checks import load_model
from edgetpu_pipeline.board.link import Link, Machine
from edgetpu_pipeline.data.feeds import Feed
from edgetpu_pipeline.edgetpu.compiler.retry import BY_CHANCE
from edgetpu_pipeline.edgetpu.compiler.run import Compiler, CompilerCall, CompilerRun, attempt
from edgetpu_pipeline.edgetpu.target.forms import elements, form_of
from edgetpu_pipeline.edgetpu.target.rules import judge
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.errors import ToolError
from edgetpu_pipeline.graph import Graph, write_graph
from edgetpu_pipeline.recipe.board import BoardSection
from edgetpu_pipeline.recipe.compiler import CompilerSection
from edgetpu_pipeline.records.compiler_log import MAPPED
from edgetpu_pipeline.records.selftest import ProbeResult
from edgetpu_pipeline.selftest.models import feeds_for

_RUNS = 20
_TIMING_SECONDS = 1


def compile_probe(graph: Graph, compiler: Compiler) -> CompilerRun:
    job = CompilerCall(graph, "probe", CompilerSection(), compiler.release)
    run = attempt(job, compiler, job.settings.timeout_seconds)
    return attempt(job, compiler, job.settings.timeout_seconds) if run.fault and run.fault.failure in BY_CHANCE else run


def compiled_file(run: CompilerRun) -> bytes | None:
    """None unless all of the model mapped."""
    if run.fault or run.cpu_operators:
        return None
    return next(content for role, _, content in run.files if role == "compiled")


def compiler_result(run: CompilerRun, compiler: Compiler) -> ProbeResult:
    (op,) = run.job.graph.operators
    statuses = [row.status for model in run.logged for row in model.operators or () if row.status != MAPPED]
    failure = run.fault.failure if run.fault and run.fault.failure != "nothing_mapped" else None
    return ProbeResult(
        form=str(form_of(op)),
        elements=elements(op),
        predicted=judge(op, Target.of(run.job.settings, compiler.version)).status,
        compiled="maps" if compiled_file(run) else "failed" if failure else "refused",
        reason=failure or next(iter(statuses), ""),
    )


class Coral(ExitStack):
    """One runner serves all probes, since a USB Coral takes seconds to open. After a failure, another is started."""

    def __init__(self, machine: Machine, board: BoardSection) -> None:
        super().__init__()
        self._machine, self._board = machine, board
        self._runner: Link | None = None

    def measure(self, graph: Graph, compiled: bytes) -> tuple[list[Feed], float]:
        """The answers to the model's feeds, and the median of its milliseconds."""
        if self._runner is None:
            self._runner = self.enter_context(Link(self._machine, "runner", self._board.timeout_seconds))
        try:
            load_model(self._runner, [compiled], self._board.device or "", graph)
            answers = [tuple(self._runner.call("run", feeds=[feed])[0]) for feed in feeds_for(graph)]
            times = self._runner.call("time", runs=_RUNS, seconds=_TIMING_SECONDS, patience=_TIMING_SECONDS)
        except ToolError:
            self._runner = None
            self.close()
            raise
        return answers, round(times["p50"], 4)

    def result(self, result: ProbeResult, graph: Graph, compiled: bytes, control: tuple[Graph, bytes]) -> ProbeResult:
        """A failure is the form's fault only if it happens twice, and `control` runs after each. Else it is raised."""
        for _ in range(2):
            try:
                answers, milliseconds = self.measure(graph, compiled)
            except ToolError:
                self.measure(*control)
                continue
            parities = parity.measure_parity(write_graph(graph), feeds_for(graph), answers, "edgetpu", None)
            measured = {
                "computed": "right" if parity.parity_gate(parities).status == "passed" else "wrong",
                "difference_lsb": max(each.difference.value for each in parities),
                "milliseconds": milliseconds,
            }
            return result.model_copy(update=measured)
        return result.model_copy(update={"computed": "crashed"})
