"""Runs native code in a child process, so that a crash becomes an error and log noise goes to a file."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any, NoReturn, TypeVar

from edgetpu_pipeline.errors import PipelineError, ToolError
from edgetpu_pipeline.support import progress
from edgetpu_pipeline.support.scratch import scratch_folder

T = TypeVar("T")

# These start threads on import, which a forked child would wait on for ever.
_UNSAFE_TO_FORK = ("tensorflow", "torch", "jax")
_LOG_TAIL_BYTES = 4000
_PR_SET_PDEATHSIG = 1
_KILLS = (1, 9, 15)  # SIGHUP, SIGKILL and SIGTERM, of which Windows can name only the last.
_log: ContextVar[Path | None] = ContextVar("isolation_log", default=None)
_mishaps: ContextVar[list[str] | None] = ContextVar("isolation_mishaps", default=None)


class ChildError(ToolError):
    """The child process crashed, or raised an error that was not written for users."""

    def __init__(self, cause: str, output: str) -> None:
        log = _log.get()
        super().__init__(cause, f"The details are in {log}." if log else f"Its last output was:\n{output}")
        self.output = output


@contextmanager
def logging_to(log: Path) -> Iterator[None]:
    """Append to `log` all that children print inside the block."""
    token = _log.set(log)
    try:
        yield
    finally:
        _log.reset(token)


@contextmanager
def noting_mishaps() -> Iterator[list[str]]:
    """Yield a list of the work that was killed, or short of memory or disk, in the block. It may go well next time."""
    mishaps: list[str] = []
    token = _mishaps.set(mishaps)
    try:
        yield mishaps
    finally:
        _mishaps.reset(token)


def isolated(what: str, function: Callable[..., T], /, *arguments: Any, fresh: bool = False) -> T:
    """Return `function(*arguments)`, computed in a child process. `what` names the work in errors.

    The function, its arguments and its result must pickle. Progress and `PipelineError`s pass through.
    The child is a cheap fork where that is safe; `fresh` asks for a new interpreter, as TensorFlow needs.
    """
    forks = not fresh and sys.platform == "linux" and not any(name in sys.modules for name in _UNSAFE_TO_FORK)
    with _open_log() as log, scratch_folder() as scratch:
        start = log.tell()
        run = _run_forked if forks else _run_spawned
        (kind, value), status = run(_with_temporary_files_in, (scratch, function, *arguments), log)
        if kind == "result":
            return value
        if kind == "error":
            raise value
        log.seek(max(start, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        output = log.read().decode(errors="replace").strip()
    if status == -signal.SIGINT or kind == "interrupted":
        raise KeyboardInterrupt
    if (kind == "shortage" or -status in _KILLS) and (mishaps := _mishaps.get()) is not None:
        mishaps.append(what)
    raise ChildError(f"{what} {_describe(status)}." if kind == "died" else f"{what} failed: {value}", output)


def _with_temporary_files_in(scratch: Path, function: Callable[..., T], *arguments: Any) -> T:
    """A child is ended abruptly, so the parent clears away what it and its libraries leave."""
    os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)
    return function(*arguments)


def _open_log() -> IO[bytes]:
    log = _log.get()
    return log.open("a+b") if log else tempfile.TemporaryFile("a+b")


def _describe(status: int) -> str:
    if status >= 0:
        return f"stopped with exit code {status}"
    name = signal.Signals(-status).name
    return "was killed, perhaps for lack of memory" if name == "SIGKILL" else f"crashed ({name})"


def _run_forked(function: Callable[..., Any], arguments: tuple, log: IO[bytes]) -> tuple[tuple[str, Any], int]:
    reading, writing = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child == 0:
        try:
            os.close(reading)
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
            # New streams, since the old ones may hold unwritten text or another thread's lock.
            sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1, errors="replace", closefd=False)
            _serve(lambda: function(*arguments), os.fdopen(writing, "wb"))
        finally:
            os._exit(1)
    os.close(writing)
    try:
        with os.fdopen(reading, "rb") as channel:
            outcome = _receive(channel)
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return outcome, status


def _run_spawned(function: Callable[..., Any], arguments: tuple, log: IO[bytes]) -> tuple[tuple[str, Any], int]:
    job = pickle.dumps(sys.path) + pickle.dumps((_log.get(), function, arguments))
    command = [sys.executable, "-P", "-m", __name__]
    environment = os.environ | {"PYTHONHASHSEED": "0"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=environment) as child:
        assert child.stdin and child.stdout
        try:
            with suppress(BrokenPipeError), child.stdin:
                child.stdin.write(job)
            outcome = _receive(child.stdout)
        except BaseException:
            child.kill()
            raise
    return outcome, child.returncode


def _receive(channel: IO[bytes]) -> tuple[str, Any]:
    while True:
        try:
            kind, value = pickle.load(channel)
        except (EOFError, pickle.UnpicklingError):
            return "died", None
        if kind != "step":
            return kind, value
        progress.announce(value.activity, value.done, value.total)


def _serve(job: Callable[[], Any], channel: IO[bytes]) -> NoReturn:
    lock = threading.Lock()

    def send(kind: str, value: Any) -> None:
        message = pickle.dumps((kind, value), pickle.HIGHEST_PROTOCOL)
        with lock:
            channel.write(message)
            channel.flush()

    _die_with_parent()
    try:
        with progress.listening(lambda step: send("step", step)):
            send("result", job())
    except PipelineError as error:
        send("error", error)
    except KeyboardInterrupt:
        send("interrupted", None)
    except BaseException as error:  # Whatever it is, the parent has to hear of it.
        kind = "shortage" if isinstance(error, MemoryError | OSError) else "exception"
        send(kind, f"{type(error).__name__}: {' '.join(str(error).split())[:400]}")
        traceback.print_exc()
    finally:
        with suppress(OSError):  # The log's disk may be full.
            sys.stdout.flush()
        os._exit(0)  # An orderly shutdown of TensorFlow takes a second, and gains nothing.


def _die_with_parent() -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def serve_spawned() -> NoReturn:
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def job() -> Any:
        sys.path[:] = pickle.load(sys.stdin.buffer)
        log, function, arguments = pickle.load(sys.stdin.buffer)
        _log.set(log)
        return function(*arguments)

    _serve(job, channel)


if __name__ == "__main__":
    # The imported module, not this copy of it, is the one whose log setting the job will read.
    from edgetpu_pipeline.support import isolation

    isolation.serve_spawned()
