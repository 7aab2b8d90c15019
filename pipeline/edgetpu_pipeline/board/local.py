"""This machine as a place to run models, and what it has for a Coral."""

import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from edgetpu_pipeline.board.link import Link, Process
from edgetpu_pipeline.board.survey import slowdowns
from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.records.base import Notice

THIS_MACHINE = "this machine"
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
    """`problem` is a key of the runner's REMEDIES, or crash; None if a Coral opened."""

    problem: str | None
    summary: str
    remedy: str = ""
    devices: tuple[str, ...] = ()
    runtime_version: int | None = None
    versions: dict[str, str] = field(default_factory=dict)
    slowdowns: tuple[Notice, ...] = ()

    @property
    def usable(self) -> bool:
        return self.problem is None


def probe(python: str | None = None) -> LocalCoral:
    """Try to open a Coral, in a child process."""
    try:
        with Link(LocalMachine(python), "runner", _PROBE_SECONDS) as runner:
            survey = runner.call("survey")
    except ToolError as error:
        return LocalCoral("crash", error.cause, error.remedy)
    devices = tuple(f"{coral['type']} {coral['node']}" for coral in survey["corals"])
    found = {"devices": devices, "runtime_version": survey["runtime_version"], "versions": survey["versions"]}
    if problem := survey["problem"]:
        return LocalCoral(problem["kind"], problem["cause"], problem["remedy"], **found)
    summary = f"{', '.join(devices) or 'A Coral'}, runtime {survey['runtime_version'] or 'unknown'}"
    return LocalCoral(None, summary, slowdowns=slowdowns(survey, []), **found)
