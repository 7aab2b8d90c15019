"""This machine as a place to run models, and what it has for a Coral."""

import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from edgetpu_pipeline.board.link import Link, Process
from edgetpu_pipeline.board.survey import known_mismatch, slowdowns
from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.graph import Builder, Tensor, write_graph
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.runtime.runner import REMEDIES

THIS_MACHINE = "this machine"
UNASKED = "unasked"
_PROBE_SECONDS = 60


@dataclass
class LocalMachine:
    """`python` may name another Python, such as the old one that pycoral needs."""

    python: str | None = None
    name: str = THIS_MACHINE

    def start_python(self, code: str) -> Process:
        python = Path(self.python or sys.executable).expanduser()
        pipe = subprocess.PIPE
        try:
            child = subprocess.Popen([python, "-c", code], stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
        except OSError as error:
            raise InputError(f"Cannot run {python}: {error.strerror}.", "Check --python.") from error
        assert child.stdin and child.stdout and child.stderr
        stdin, stdout, stderr = child.stdin, child.stdout, child.stderr

        def send(content: bytes) -> None:
            stdin.write(content)
            stdin.flush()

        def kill() -> None:
            child.kill()
            child.wait()

        return Process(
            send=send,
            read_output=lambda: os.read(stdout.fileno(), 1 << 16),
            read_errors=lambda: os.read(stderr.fileno(), 1 << 16),
            end_input=stdin.close,
            exit_status=child.wait,
            kill=kill,
        )


@dataclass(frozen=True)
class LocalCoral:
    """`problem` is a key of the runner's REMEDIES, or crash, or unasked; None if a Coral may be used."""

    problem: str | None
    summary: str
    remedy: str = ""
    devices: tuple[str, ...] = ()
    runtime_version: int | None = None
    versions: dict[str, str] = field(default_factory=dict)
    slowdowns: tuple[Notice, ...] = ()
    opened: bool = False

    @property
    def usable(self) -> bool:
        return self.problem is None


def probe(python: str | None = None, may_reset: bool = False) -> LocalCoral:
    """Look for a Coral, in a child process. Opening a stick resets it, so that is done only if `may_reset`."""
    build, x = Builder(), Tensor("x", (1, 1))
    model = write_graph(build.graph([x], [build.dense(x, [[2.0]])]))
    try:
        with Link(LocalMachine(python), "runner", _PROBE_SECONDS) as runner:
            survey = runner.call("survey", may_reset=may_reset, model=model)
    except ToolError as error:
        return LocalCoral("crash", error.cause, error.remedy)
    devices = tuple(f"{coral['type']} {coral['node']}" for coral in survey["corals"])
    found = {"devices": devices, "runtime_version": survey["runtime_version"], "versions": survey["versions"]}
    if problem := survey["problem"]:
        return LocalCoral(problem["kind"], problem["cause"], problem["remedy"], **found)
    if not survey["opened"] and (mismatch := known_mismatch(survey)):
        return LocalCoral("version", mismatch, REMEDIES["version"], **found)
    found |= {"slowdowns": slowdowns(survey, []), "opened": survey["opened"]}
    if survey["may_be_in_use"]:
        cause = "A USB Coral is attached, but a program that this user cannot see may be using it."
        return LocalCoral(
            UNASKED, cause, "Opening it would crash that program. If it is free, add --device usb.", **found
        )
    return LocalCoral(
        None, f"{', '.join(devices) or 'A Coral'}, runtime {survey['runtime_version'] or 'unknown'}", **found
    )
