"""Calls between the host and a board: the message format, and the loop that answers on the board.

A message is one line of JSON followed by the bytes that it refers to. Nothing is pickled, since the two ends have
different versions of Python and NumPy. An empty line is a heartbeat.
"""

from __future__ import annotations

import faulthandler
import json
import os
import queue
import select
import signal
import threading
import traceback
from contextlib import closing, suppress
from typing import Any, Callable

GREETING = b"edgetpu-pipeline is listening\n"
HEARTBEAT = b"\n"
HEARTBEATS_PER_SILENCE = 6


def encode(message: Any) -> bytes:
    """`message` is what JSON takes, with bytes and NumPy arrays allowed anywhere in it."""
    attachments = []

    def attach(value: Any) -> dict[str, Any]:
        is_array = not isinstance(value, bytes)
        attachments.append(value.tobytes() if is_array else value)
        layout = {"dtype": value.dtype.str, "shape": value.shape} if is_array else {}
        return {"/attached": len(attachments[-1]), **layout}

    line = json.dumps(message, default=attach).encode() + b"\n"
    return b"".join([line, *attachments])


class Reader:
    """Reads messages from `receive`, which returns the next few bytes, or none once the link has ended."""

    def __init__(self, receive: Callable[[], bytes]) -> None:
        self._receive = receive
        self._buffer = bytearray()

    def line(self) -> bytes:
        while b"\n" not in self._buffer:
            self._fill()
        return self._take(self._buffer.index(b"\n") + 1)

    def message(self) -> Any:
        line = self.line()
        while line == HEARTBEAT:
            line = self.line()
        return json.loads(line, object_hook=self._detach)

    def _detach(self, value: dict[str, Any]) -> Any:
        if "/attached" not in value:
            return value
        content = self._take(value["/attached"])
        if "dtype" not in value:
            return content
        import numpy as np  # Only the runner's messages need it, and a rollback must work without it.

        return np.frombuffer(content, value["dtype"]).reshape(value["shape"]).copy()

    def _take(self, count: int) -> bytes:
        while len(self._buffer) < count:
            self._fill()
        taken = bytes(self._buffer[:count])
        del self._buffer[:count]
        return taken

    def _fill(self) -> None:
        received = self._receive()
        if not received:
            raise EOFError
        self._buffer += received


def serve(service: Any, silence_seconds: int, grace_seconds: int) -> None:
    """Answer calls of `service`'s methods until the link closes or falls silent, then call its `close`.

    The process is killed if that takes over `grace_seconds`, so neither a lock nor a Coral outlives the link.
    """
    faulthandler.enable()
    # Native libraries print as they please. From here on, that goes to standard error.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    calls: queue.Queue = queue.Queue()
    threading.Thread(target=_listen, args=(calls, silence_seconds, grace_seconds), daemon=True).start()
    with closing(service), suppress(BrokenPipeError):
        answers.write(GREETING)
        answers.flush()
        for call in iter(calls.get, None):
            answers.write(encode(_answer(service, call)))
            answers.flush()


def _listen(calls: queue.Queue, silence_seconds: int, grace_seconds: int) -> None:
    def receive() -> bytes:
        _die_in(silence_seconds + grace_seconds)
        # A pulled cable closes nothing, so silence has to count as the end.
        if os.name == "posix" and not select.select([0], [], [], silence_seconds)[0]:
            return b""
        return os.read(0, 1 << 16)

    reader = Reader(receive)
    with suppress(EOFError, OSError):
        while True:
            calls.put(reader.message())
    _die_in(grace_seconds)
    calls.put(None)


def _die_in(seconds: int) -> None:
    """The kernel does the killing, which works even while native code hangs with the interpreter locked."""
    if os.name == "posix":
        signal.alarm(seconds)


def _answer(service: Any, call: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"result": getattr(service, call["method"])(**call["arguments"])}
    except Exception as error:  # Whatever it is, the host has to hear of it.
        if not hasattr(error, "remedy"):
            traceback.print_exc()
        cause = getattr(error, "cause", f"{type(error).__name__}: {error}")
        return {"error": {"cause": cause, "remedy": getattr(error, "remedy", "")}}
