"""Finds edgetpu_compiler, and runs it so that nothing of it is left running."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from edgetpu_pipeline.container.compiler import ContainerizedCompiler, containerized_compiler, runs_natively
from edgetpu_pipeline.edgetpu.compiler.log import parse_log
from edgetpu_pipeline.errors import ToolError
from edgetpu_pipeline.support.files import cache_folder
from edgetpu_pipeline.support.scratch import scratch_folder

PROGRAM = "edgetpu_compiler"
BINARIES = "edgetpu_compiler_bin"
COMPILER_VARIABLE = "EDGETPU_COMPILER"
INSTALL_REMEDY = "Install it with `edgetpu-pipeline install-compiler`."

_LOADER = "ld-linux-x86-64.so.2"
_VERSION_SECONDS = 60
_KILL_GROUP_AT_END_OF_INPUT = ("/bin/sh", "-c", "read _; kill -KILL 0")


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
