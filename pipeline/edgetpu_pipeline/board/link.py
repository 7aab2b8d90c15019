"""Calls a service that runs in another Python, here or on a board, and copes with its dying or hanging."""

import json
import queue
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, Self

from edgetpu_pipeline.errors import ToolError
from edgetpu_pipeline.runtime import wire

RUNTIME = Path(__file__).parents[1] / "runtime"
SILENCE_SECONDS = 30
_CLOSING_SECONDS = 5
_KEPT_READS = 2000  # The report of a crash arrives a few bytes at a time, and its first line names the cause.
_NOT_FOUND = 127
_CRASH_SIGNS = ("Fatal Python error", "Windows fatal exception")

# The program itself follows on standard input, so nothing is written to the board. Any Python 3 can read this line.
_BOOTSTRAP = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    'sys.version_info >= (3, 7) or sys.exit("Python %d.%d is too old" % sys.version_info[:2]); '
    "exec(sys.stdin.buffer.read({size}))"
)
_PROGRAM = """
def load(name, source):
    module = type(sys)(name)
    exec(compile(source, name + ".py", "exec"), vars(module))
    return module
load("wire", {wire!r}).serve(load({name!r}, {service!r}).{service_class}(), {silence}, {grace})
"""
_SERVICE_CLASSES = {"runner": "Service", "releases": "ReleaseService"}


@dataclass(frozen=True)
class Process:
    """A running program. The two readers block until they have something, and return nothing at the end."""

    send: Callable[[bytes], object]
    read_output: Callable[[], bytes]
    read_errors: Callable[[], bytes]
    end_input: Callable[[], object]
    exit_status: Callable[[], int | None]  # None if the connection to it was lost.
    kill: Callable[[], object]


class Machine(Protocol):
    name: str

    def start_python(self, code: str) -> Process: ...


class LinkError(ToolError):
    """The service is out of reach. Other errors leave it able to take the next call."""


class Link:
    """`call` runs a method of the service in runtime/NAME.py. After a lost link, that has `grace` seconds to end."""

    def __init__(self, machine: Machine, name: Literal["runner", "releases"], timeout: float, grace: int = 2) -> None:
        self._where, self._timeout = machine.name, timeout
        self._outbox: queue.Queue[bytes | None] = queue.Queue()
        self._inbox: queue.Queue[dict[str, Any] | None] = queue.Queue()
        self._errors: deque[bytes] = deque(maxlen=_KEPT_READS)
        self._login_output: deque[bytes] = deque(maxlen=_KEPT_READS)
        self._stray_output: str | None = None
        self._failure: LinkError | None = None
        sources = {"wire": (RUNTIME / "wire.py").read_bytes(), "service": (RUNTIME / f"{name}.py").read_bytes()}
        program = _PROGRAM.format(
            **sources, name=name, service_class=_SERVICE_CLASSES[name], silence=SILENCE_SECONDS, grace=grace
        ).encode()
        self._process = machine.start_python(_BOOTSTRAP.format(size=len(program)))
        self._greeted = threading.Event()
        # Only these threads ever block on the process, so a call can always time out.
        _started(lambda: self._send(program))
        self._receiver, self._collector = _started(self._receive), _started(self._collect_errors)

    def call(self, method: str, /, *, patience: float = 0, **arguments: Any) -> Any:
        """`patience` is added to the time-out, for a call that is known to take long."""
        if self._failure:
            raise self._failure
        self._outbox.put(wire.encode({"method": method, "arguments": arguments}))
        try:
            answer = self._inbox.get(timeout=self._timeout + patience)
        except queue.Empty:
            self._process.kill()
            self._failure = LinkError(
                f"No answer from {self._where} within {self._timeout + patience:g} s: "
                "it hangs, or the connection is lost.",
                "Check the connection, and replug a USB Coral. If the board is only slow, raise --timeout.",
            )
            raise self._failure from None
        if answer is None:
            self._failure = self._why_it_ended()
            raise self._failure
        if error := answer.get("error"):
            raise ToolError(f"On {self._where}: {error['cause']}", error["remedy"] or self._last_words())
        return answer["result"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._outbox.put(None)
        self._receiver.join(_CLOSING_SECONDS)  # So that what it holds, a Coral or a lock, is free from here on.
        self._process.kill()

    def _send(self, program: bytes) -> None:
        with suppress(OSError, EOFError, ValueError):
            self._process.send(program)
            # Until the greeting, the bootstrap's buffered read could swallow what follows the program.
            self._greeted.wait()
            while (message := self._next_message()) is not None:
                self._process.send(message)
            self._process.end_input()

    def _next_message(self) -> bytes | None:
        try:
            return self._outbox.get(timeout=SILENCE_SECONDS / wire.HEARTBEATS_PER_SILENCE)
        except queue.Empty:
            return wire.HEARTBEAT

    def _receive(self) -> None:
        reader = wire.Reader(self._read_output)
        with suppress(OSError, EOFError, ValueError):
            while not reader.line().endswith(wire.GREETING):
                pass  # Login scripts may print first.
            self._login_output.clear()
            self._greeted.set()
            self._receive_answers(reader)
        self._greeted.set()
        self._inbox.put(None)

    def _read_output(self) -> bytes:
        received = self._process.read_output()
        if not self._greeted.is_set():
            self._login_output.append(received)
        return received

    def _receive_answers(self, reader: wire.Reader) -> None:
        """Until something else arrives. That is not skipped, since more of it may lie within an answer's arrays."""
        try:
            while isinstance(answer := reader.message(), dict) and answer.keys() & {"result", "error"}:
                self._inbox.put(answer)
            self._stray_output = str(answer)
        except json.JSONDecodeError as error:
            self._stray_output = error.doc
        except UnicodeDecodeError as error:
            self._stray_output = error.object.decode(errors="replace")

    def _collect_errors(self) -> None:
        with suppress(OSError, EOFError, ValueError):
            self._errors.extend(iter(self._process.read_errors, b""))

    def _error_output(self) -> str:
        return b"".join(self._login_output + self._errors).decode(errors="replace").strip()

    def _last_words(self) -> str:
        output = self._error_output()
        return "Its last output was:\n" + "\n".join(output.splitlines()[-12:]) if output else "It printed nothing."

    def _why_it_ended(self) -> LinkError:
        if self._stray_output is not None:
            self._process.kill()
            return LinkError(
                f"Another program on {self._where} printed into the connection: {self._stray_output.strip()[:80]!r}.",
                "A login script, such as ~/.bashrc, probably starts it. Send its output to /dev/null, or start it "
                "only in interactive shells.",
            )
        status = self._process.exit_status()
        self._collector.join(_CLOSING_SECONDS)
        output = self._error_output()
        if status is None:
            return LinkError(f"The connection to {self._where} was lost.", "Check the network, and try again.")
        if crash := next((line for line in output.splitlines() if line.startswith(_CRASH_SIGNS)), None):
            return LinkError(
                f"The runner crashed on {self._where} ({crash.partition(': ')[2]}).",
                "This is usual where libedgetpu and the interpreter are from different TensorFlow releases. "
                "Install a matching pair; docs/board.md lists them.",
            )
        if status == _NOT_FOUND or output.endswith("is too old") or "No module named 'numpy'" in output:
            last_line = output.rpartition("\n")[2]
            return LinkError(
                f"There is no usable Python on {self._where}: {last_line}.",
                "It needs Python 3.7 or later, with NumPy; --python names another one. Reflash Mendel 2 and 3.",
            )
        if any(self._login_output) and 0 <= status <= 128:
            advice = "Check that this user has a login shell, and that `ssh` can run a command there."
            return LinkError(f"The login on {self._where} did not start Python.", f"{advice} {self._last_words()}")
        ending = "was killed, perhaps for lack of memory" if status < 0 or status > 128 else f"exited with {status}"
        return LinkError(f"Python on {self._where} {ending}.", self._last_words())


def _started(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread
