"""Runs the compiler once, in a folder of its own, and believes only what all the signs agree on."""

import signal
from dataclasses import dataclass, replace
from pathlib import Path

from edgetpu_pipeline.edgetpu.compiler.call import CompilerCall
from edgetpu_pipeline.edgetpu.compiler.compiled import is_compiled
from edgetpu_pipeline.edgetpu.compiler.log import CompilerLog, decode_log, parse_log
from edgetpu_pipeline.edgetpu.compiler.run import Compiler
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph, read_graph, write_graph
from edgetpu_pipeline.records.compiler_log import LoggedModel
from edgetpu_pipeline.records.report import Role
from edgetpu_pipeline.support.files import read_bytes
from edgetpu_pipeline.support.scratch import scratch_folder

OutputFile = tuple[Role, str, bytes]

_SHELL_SIGNAL_BASE = 128


@dataclass(frozen=True)
class Fault:
    failure: str
    cause: str


@dataclass(frozen=True)
class CompilerRun:
    job: CompilerCall
    output: str
    log: CompilerLog
    fault: Fault | None = None
    files: tuple[OutputFile, ...] = ()
    compiled: tuple[Graph, ...] = ()  # One for each segment.

    @property
    def logged(self) -> tuple[LoggedModel, ...]:
        """What the log says of this model's segments. Co-compiled models come after them."""
        return self.log.models[: self.job.settings.segments]

    @property
    def cpu_operators(self) -> int:
        return sum(model.cpu_count or 0 for model in self.logged)


def attempt(job: CompilerCall, compiler: Compiler, seconds: float) -> CompilerRun:
    with scratch_folder() as folder:
        (folder / f"{job.name}.tflite").write_bytes(write_graph(job.graph))
        for path in job.settings.co_compile:
            (folder / f"{path.stem}.tflite").write_bytes(read_bytes(path))
        status, output = compiler.run(job.arguments, folder, seconds)
        files = _written_files(job, folder)
    ran = CompilerRun(job, output, _best_log(output, files))
    if fault := _fault_of_the_run(status, ran.log, seconds):
        return replace(ran, fault=fault)
    graphs = _read_outputs(job, files)
    if isinstance(graphs, Fault):
        return replace(ran, fault=graphs)
    return replace(ran, files=files, compiled=graphs[: job.settings.segments])


def _stems(job: CompilerCall) -> list[tuple[Role, str]]:
    own: list[tuple[Role, str]] = [("compiled", stem) for stem in job.output_stems]
    return [*own, *(("co_compiled", f"{path.stem}_edgetpu") for path in job.settings.co_compile)]


def _written_files(job: CompilerCall, folder: Path) -> tuple[OutputFile, ...]:
    wanted: list[tuple[Role, str]] = []
    for role, stem in _stems(job):
        wanted += [(role, f"{stem}.tflite"), ("compiler_log", f"{stem}.log")]
    return tuple((role, name, (folder / name).read_bytes()) for role, name in wanted if (folder / name).is_file())


def _best_log(output: str, files: tuple[OutputFile, ...]) -> CompilerLog:
    """The console has the memory figures and the errors. The .log files are sure to have the tables."""
    console = parse_log(output)
    saved = parse_log("\n".join(decode_log(content) for role, _, content in files if role == "compiler_log"))
    if not console.succeeded:
        return saved if saved.succeeded and not console.errors else console
    if any(model.operators for model in console.models) or len(saved.models) != len(console.models):
        return console
    pairs = zip(console.models, saved.models, strict=True)
    models = tuple(summary.model_copy(update={"operators": table.operators}) for summary, table in pairs)
    return console.model_copy(update={"models": models, "explanations": saved.explanations})


def _fault_of_the_run(status: int | None, log: CompilerLog, seconds: float) -> Fault | None:
    if status is None:
        return Fault("timeout", f"The compiler was stopped after {seconds:.0f} seconds.")
    # A launcher script turns a signal into an exit status above 128.
    number = -status if status < 0 else status - _SHELL_SIGNAL_BASE
    if number in signal.valid_signals() and log.failure in (None, "no_reason_given", "crash"):
        return Fault("crash", f"The compiler crashed: {signal.strsignal(number)}.")
    if log.failure:
        reason = log.explanations[0]
        said = f'The compiler failed: "{reason.message}" ' if reason.message else ""
        return Fault(log.failure, said + reason.meaning)
    if status:
        return Fault("no_reason_given", f"The compiler reported success, but its exit status was {status}.")
    return None


def _read_outputs(job: CompilerCall, files: tuple[OutputFile, ...]) -> tuple[Graph, ...] | Fault:
    contents = {name: content for _, name, content in files}
    graphs = []
    for name in (f"{stem}.tflite" for _, stem in _stems(job)):
        if name not in contents:
            return Fault("no_output", f"The compiler reported success, but did not write {name}.")
        try:
            graphs.append(read_graph(contents[name]))
        except InputError:
            return Fault("damaged_output", f"The compiler reported success, but {name} is not whole.")
        if not is_compiled(graphs[-1]):
            cause = f"The compiler reported success, but mapped nothing: {name} has no Edge TPU operator."
            return Fault("nothing_mapped", cause)
    return tuple(graphs)
