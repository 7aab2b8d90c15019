"""Finds edgetpu_compiler and runs it once, in a folder of its own, so that nothing of it is left running.

A run counts as a success only if its exit status, its log and the files that it wrote all agree.
"""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgetpu_pipeline.container.compiler import ContainerizedCompiler, containerized_compiler, runs_natively
from edgetpu_pipeline.edgetpu.compiler.compiled import is_compiled
from edgetpu_pipeline.edgetpu.compiler.log import decode_log, parse_log
from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.graph import Graph, read_graph, write_graph
from edgetpu_pipeline.recipe.compiler import CompilerSection
from edgetpu_pipeline.records.compiler_log import CompilerLog, LoggedModel
from edgetpu_pipeline.records.report import Role
from edgetpu_pipeline.support.files import cache_folder, read_bytes
from edgetpu_pipeline.support.scratch import scratch_folder

PROGRAM = "edgetpu_compiler"
BINARIES = "edgetpu_compiler_bin"
COMPILER_VARIABLE = "EDGETPU_COMPILER"
INSTALL_REMEDY = "Install it with `edgetpu-pipeline install-compiler`."

_LOADER = "ld-linux-x86-64.so.2"
_VERSION_SECONDS = 60
_KILL_GROUP_AT_END_OF_INPUT = ("/bin/sh", "-c", "read _; kill -KILL 0")

DEFAULT_TIMEOUT_SECONDS = 180

# The release that brought each flag.
_SINCE = {
    "--num_segments": (2, 1),
    "--enable_multiple_subgraphs": (15, 0),
    "--timeout_sec": (16, 0),
    "--search_delegate": (16, 0),
}
LAST_RELEASE = (16, 0)

OutputFile = tuple[Role, str, bytes]

_SHELL_SIGNAL_BASE = 128


@dataclass(frozen=True)
class Compiler:
    path: Path
    version: str
    container: ContainerizedCompiler | None = None

    @property
    def release(self) -> tuple[int, ...]:
        """Such as (14, 1)."""
        return tuple(map(int, self.version.split(".")[:2]))

    def run(self, arguments: Sequence[str], folder: Path, timeout: float) -> tuple[int | None, str]:
        """The exit status, which is None after a time-out, and all that it printed."""
        if self.container:
            return self.container.run(arguments, folder, timeout)
        try:
            return _run([*_command(self.path), *arguments], folder, timeout)
        except OSError as error:
            raise ToolError(
                f"Cannot run the compiler at {self.path}: {error.strerror}.",
                f"Make it and the files in {BINARIES} executable (chmod +x). Or: {INSTALL_REMEDY}",
            ) from error


def installed_folder() -> Path:
    """Where `install-compiler` puts it."""
    return cache_folder() / "compiler"


def locate_compiler(path: Path | None = None) -> Path | None:
    """The one that is named, by `path` or by the environment; else the one on PATH; else our own."""
    candidates = [shutil.which(PROGRAM), installed_folder() / PROGRAM]
    if named := path or os.environ.get(COMPILER_VARIABLE):
        given = Path(named).expanduser()
        candidates = [given, given / PROGRAM, given / "usr" / "bin" / PROGRAM, shutil.which(given)]
    # The launcher looks for its binaries beside the path it was called by, so links have to be followed.
    found = next((Path(file).resolve() for file in candidates if file and Path(file).is_file()), None)
    if named and not found:
        source = "--compiler (or compiler.path)" if path else COMPILER_VARIABLE
        raise ToolError(f"There is no compiler at {named}.", f"Correct {source}, or leave it out. {INSTALL_REMEDY}")
    return found


def find_compiler(path: Path | None = None) -> Compiler | None:
    launcher = locate_compiler(path)
    return probe_compiler(launcher) if launcher else None


def probe_compiler(launcher: Path) -> Compiler:
    """Prove that it runs, and learn its version. Google's binaries need a container, except on x86-64 Linux."""
    foreign = launcher.with_name(BINARIES).is_dir() and not runs_natively()
    compiler = Compiler(launcher, "", containerized_compiler(launcher) if foreign else None)
    with scratch_folder() as folder:
        status, output = compiler.run(["--version"], folder, _VERSION_SECONDS)
    version = parse_log(output).compiler_version
    if status != 0 or not version:
        answer = output.strip().rpartition("\n")[2][:200] or "nothing"
        raise ToolError(f"{launcher} is not a working {PROGRAM}: its answer to --version is {answer}", INSTALL_REMEDY)
    return replace(compiler, version=version)


def _command(launcher: Path) -> list[str]:
    """What Google's launcher script runs. The script itself leaves its folder unquoted, so a space breaks it."""
    binaries = launcher.with_name(BINARIES)
    if (binaries / _LOADER).is_file():
        return [str(binaries / _LOADER), "--library-path", str(binaries), str(binaries / PROGRAM)]
    return [str(launcher)]


def _run(command: Sequence[str], folder: Path, timeout: float) -> tuple[int | None, str]:
    with tempfile.TemporaryFile() as output:
        with _doomed_process_group() as group:
            process = subprocess.Popen(
                command, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=group
            )
            try:
                status = process.wait(timeout)
            except subprocess.TimeoutExpired:
                status = None
        process.wait()
        output.seek(0)
        return status, output.read().decode(errors="replace")


@contextmanager
def _doomed_process_group() -> Iterator[int]:
    """A group that is killed when the block ends, even if it ends because this process is killed.

    The compiler works in a child of its own, which killing the compiler alone would leave running.
    """
    with subprocess.Popen(_KILL_GROUP_AT_END_OF_INPUT, stdin=subprocess.PIPE, process_group=0) as watchdog:
        yield watchdog.pid


@dataclass(frozen=True)
class CompilerCall:
    graph: Graph
    name: str
    settings: CompilerSection
    release: tuple[int, ...] = LAST_RELEASE
    search_step: int | None = None

    def but(self, **changes: Any) -> "CompilerCall":
        return replace(self, **changes)

    def with_settings(self, **settings: Any) -> "CompilerCall":
        return self.but(settings=self.settings.model_copy(update=settings))

    def supports(self, flag: str) -> bool:
        return self.release >= _SINCE.get(flag, ())

    @property
    def flags(self) -> tuple[str, ...]:
        settings = self.settings
        flags = ["--show_operations"]
        if settings.multiple_subgraphs:
            flags += ["--enable_multiple_subgraphs"]
        if settings.min_runtime_version:
            flags += ["--min_runtime_version", str(settings.min_runtime_version)]
        if settings.segments > 1:
            flags += ["--num_segments", str(settings.segments)]
        if settings.timeout_seconds != DEFAULT_TIMEOUT_SECONDS and self.supports("--timeout_sec"):
            flags += ["--timeout_sec", str(settings.timeout_seconds)]
        if self.search_step:
            flags += ["--search_delegate", "--delegate_search_step", str(self.search_step)]
        return tuple(flags)

    @property
    def output_stems(self) -> tuple[str, ...]:
        """What the compiler calls this model's results, before .tflite and .log."""
        count = self.settings.segments
        if count == 1:
            return (f"{self.name}_edgetpu",)
        return tuple(f"{self.name}_segment_{index}_of_{count}_edgetpu" for index in range(count))

    @property
    def arguments(self) -> tuple[str, ...]:
        """For a folder that holds this model and those that are compiled with it."""
        return self._arguments(*(f"{path.stem}.tflite" for path in self.settings.co_compile))

    @property
    def command(self) -> str:
        """For the user to run, in the build's folder."""
        return shlex.join((PROGRAM, *self._arguments(*self.settings.co_compile)))

    def _arguments(self, *others: str | Path) -> tuple[str, ...]:
        models = map(str, (f"{self.name}.tflite", *others))
        return (*self.flags, *(f"./{model}" if model.startswith("-") else model for model in models))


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
            return Fault("damaged_output", f"The compiler reported success, but {name} is damaged.")
        if not is_compiled(graphs[-1]):
            cause = f"The compiler reported success, but mapped nothing: {name} has no Edge TPU operator."
            return Fault("nothing_mapped", cause)
    return tuple(graphs)
