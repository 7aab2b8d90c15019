"""Keeps one model's releases on a board.

    FOLDER/current -> releases/0003    the only thing that a deploy or a rollback switches
    FOLDER/releases/0003/.previous     names the release that was live before this one
    FOLDER/incoming/                   a release that is being uploaded and checked

A change counts only once the host commits it. If the link ends before that, `close` puts everything back.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Iterator

CHECKSUMS = "SHA256SUMS"
PREVIOUS = ".previous"
MANIFEST = "model.json"
LOCK = ".edgetpu-pipeline.lock"
LOCK_WAIT_SECONDS = 3
SPARE_BYTES = 1 << 20


class ReleaseError(Exception):
    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy


class ReleaseService:
    """What the host calls during a deploy or a rollback, `open` first."""

    def __init__(self) -> None:
        self._lock: IO[str] | None = None
        self._was_live: str | None = None
        self._disturbed = False  # The application was stopped, or restarted on a release that is not committed.
        self._checksums: dict[str, str] = {}

    def open(self, folder: str, create: bool, restart: str | None, timeout: float) -> dict[str, Any]:
        os.chdir(Path.home())  # Where a relative folder counts from, and commands run.
        self._folder = Path(folder).expanduser().absolute()
        self._current, self._incoming = self._folder / "current", self._folder / "incoming"
        self._releases = self._folder / "releases"
        self._restart, self._timeout = restart, timeout
        if not (self._folder / LOCK).exists():
            self._claim(create)
        lock = _locked(self._folder / LOCK)
        self._was_live = self._live()
        self._lock = lock
        shutil.rmtree(self._incoming, ignore_errors=True)
        return {"folder": str(self._folder), "live": self._was_live}

    def live_manifest(self) -> str:
        return _text(self._current / MANIFEST)

    def begin(self, size_bytes: int) -> str:
        free = shutil.disk_usage(self._folder).free
        if free < size_bytes + SPARE_BYTES:
            raise ReleaseError(
                f"The board's disk is full: the release needs {(size_bytes + SPARE_BYTES) / 1e6:.1f} MB, "
                f"and {self._folder} has {free / 1e6:.1f} MB free.",
                "Free some space there, or choose another --folder.",
            )
        with _writing(self._incoming):
            self._incoming.mkdir()
        return str(self._incoming)

    def append(self, name: str, content: bytes) -> None:
        _append(self._incoming / name, content)

    def verify(self, checksums: dict[str, str]) -> None:
        damaged = _damaged(self._incoming, checksums)
        if damaged:
            raise ReleaseError(f"{damaged} was corrupted on its way to the board.", "Try again; then check its disk.")
        self._checksums.update(checksums)

    def stop(self, command: str) -> None:
        self._disturbed = True
        self._run(command, "stop")

    def activate(self) -> str:
        """Make the incoming release the live one."""
        listing = "".join(f"{digest}  {name}\n" for name, digest in sorted(self._checksums.items()))
        _append(self._incoming / CHECKSUMS, listing.encode())
        # Where `current` was moved away or led nowhere, the history goes on from the newest release.
        stored = self._stored()
        previous = self._was_live if self._was_live in stored else max(stored, key=int, default=None)
        _append(self._incoming / PREVIOUS, (previous or "").encode())
        _sync(self._incoming)
        release = f"{max(map(int, self._stored()), default=0) + 1:04d}"
        with _writing(self._releases):
            self._releases.mkdir(exist_ok=True)
            self._incoming.rename(self._releases / release)
        _sync(self._releases)
        self._go_live(release)
        return release

    def step_back(self) -> str:
        """Make the release before the live one live again."""
        history = self._history()
        if len(history) < 2:
            raise ReleaseError(f"{self._folder} holds no earlier release to return to.", "Deploy the build you want.")
        folder = self._releases / history[1]
        listed = (line.split("  ", 1) for line in _text(folder / CHECKSUMS).splitlines() if "  " in line)
        checksums = {name: digest for digest, name in listed}
        damaged = _damaged(folder, checksums) if checksums else CHECKSUMS
        if damaged:
            raise ReleaseError(f"{damaged} of release {history[1]} is damaged.", "Deploy the build you want.")
        self._go_live(history[1])
        return history[1]

    def commit(self, keep: int | None) -> list[str]:
        """Settle the switch. With `keep`, remove all but that many of the releases that rollbacks would reach."""
        self._was_live, self._disturbed = self._live(), False
        pruned = self._outdated(keep) if keep else []
        for release in pruned:
            shutil.rmtree(self._releases / release, ignore_errors=True)
        return pruned

    def undo(self) -> None:
        """Drop all that is not committed, and leave the application running what it ran before."""
        shutil.rmtree(self._incoming, ignore_errors=True)
        abandoned = self._live()
        if abandoned != self._was_live:
            self._point_at(self._was_live)
            if abandoned and int(abandoned) > int(self._was_live or 0):  # A deploy's; a rollback's target stays.
                shutil.rmtree(self._releases / abandoned, ignore_errors=True)
        disturbed, self._disturbed = self._disturbed, False
        if disturbed and self._restart:
            self._run(self._restart, "restart")

    def close(self) -> None:
        if self._lock:
            with self._lock, suppress(ReleaseError):
                self.undo()

    def _outdated(self, keep: int) -> list[str]:
        """The oldest of the history, and those that were rolled back from. Whatever else lies there stays."""
        history = self._history()
        skipped = range(int(history[1]) + 1, int(history[0])) if len(history) > 1 else range(0)
        outdated = [name for name in self._stored() if name in history[keep:] or int(name) in skipped]
        return sorted(name for name in outdated if (self._releases / name / CHECKSUMS).exists())

    def _claim(self, create: bool) -> None:
        """Pruning deletes, so a folder whose names are someone else's is never taken over."""
        if not create:
            raise ReleaseError(f"Nothing has been deployed to {self._folder}.", "Check the model's name and --folder.")
        for path in (self._current, self._incoming, self._releases):
            if os.path.lexists(path):
                raise ReleaseError(f"{path} was not made by a deploy.", "Move it away, or choose another --folder.")
        with _writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)

    def _live(self) -> str | None:
        if not os.path.lexists(self._current):
            return None
        target = self._current.resolve()
        if target.parent != self._releases.resolve() or not target.name.isdecimal():
            raise ReleaseError(f"{self._current} is not a link to a release.", "Move it away, and deploy again.")
        return target.name

    def _stored(self) -> list[str]:
        return [path.name for path in self._releases.glob("*") if path.name.isdecimal()]

    def _history(self) -> list[str]:
        """The live release, the one that was live before it, and so on."""
        history: list[str] = []
        release, stored = self._live(), self._stored()
        while release and release in stored and release not in history:
            history.append(release)
            release = _text(self._releases / release / PREVIOUS)
        return history

    def _go_live(self, release: str) -> None:
        self._point_at(release)
        self._disturbed = True
        if self._restart:
            self._run(self._restart, "restart")

    def _point_at(self, release: str | None) -> None:
        link = self._folder / ".next"
        with _writing(self._current):
            if release is None:
                self._current.unlink()
            else:
                with suppress(FileNotFoundError):
                    link.unlink()
                link.symlink_to(Path("releases", release))
                link.replace(self._current)
        _sync(self._folder)

    def _run(self, command: str, role: str) -> None:
        # A file and a session of its own, so that a program which the command leaves running is not tied to the link.
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(
                command, shell=True, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
            try:
                if process.wait(self._timeout) == 0:
                    return
                outcome = f"exited with {process.returncode}"
            except subprocess.TimeoutExpired:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                outcome = f"did not end within {self._timeout:g} s"
            log.seek(max(0, log.seek(0, os.SEEK_END) - 600))
            output = log.read().decode(errors="replace").strip()
        raise ReleaseError(
            f"The {role} command {outcome}" + (f": {output}" if output else "."),
            f"Make `{command}` succeed on the board, with no terminal and no password.",
        )


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ReleaseError(
            f"Cannot write {path} on the board: {error.strerror}.",
            "Check the free space and the permissions there, or choose another --folder.",
        ) from error


def _locked(path: Path) -> IO[str]:
    """The kernel drops this lock when the process ends, however it ends."""
    with _writing(path):
        lock = path.open("a")
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock
        time.sleep(0.1)
    raise ReleaseError(
        f"Another deploy or rollback is at work in {path.parent}.",
        "Try again when it has ended. One that has lost its connection gives up after half a minute.",
    )


def _append(path: Path, content: bytes) -> None:
    with _writing(path), path.open("ab") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _sync(folder: Path) -> None:
    """Boards get switched off at the wall, so names must reach the disk before anything relies on them."""
    descriptor = os.open(folder, os.O_RDONLY)
    with suppress(OSError):  # Not every file system can.
        os.fsync(descriptor)
    os.close(descriptor)


def _text(path: Path) -> str:
    return path.read_text("utf-8", "replace").strip() if path.is_file() else ""


def _damaged(folder: Path, checksums: dict[str, str]) -> str | None:
    for name, digest in checksums.items():
        if not (folder / name).is_file() or hashlib.sha256((folder / name).read_bytes()).hexdigest() != digest:
            return name
    return None
