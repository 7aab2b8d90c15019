"""Checks a board's host key against known_hosts, as `ssh` does."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import paramiko

from edgetpu_pipeline.board.ssh_config import SYSTEM_FOLDER
from edgetpu_pipeline.errors import ToolError

_SSH_PORT = 22


@dataclass(frozen=True)
class _Entry:
    file: Path
    revoked: bool
    kind: str
    key: str  # Base64.


class HostKeyPolicy(paramiko.MissingHostKeyPolicy):
    """A key passes if known_hosts lists it. An unknown one passes, and is saved, if its fingerprint is `trusted`."""

    def __init__(self, host: str, port: int, settings: Mapping[str, Any], trusted: str | None) -> None:
        self._name = settings.get("hostkeyalias") or (host if port == _SSH_PORT else f"[{host}]:{port}").lower()
        self._trusted = trusted
        self._checking = settings.get("stricthostkeychecking", "ask").lower()
        self._files = [
            Path(name).expanduser()
            for key, default in (
                ("userknownhostsfile", "~/.ssh/known_hosts"),
                ("globalknownhostsfile", str(SYSTEM_FOLDER / "ssh_known_hosts")),
            )
            for name in (shlex.split(settings[key]) if key in settings else [default])
        ]
        self._entries = [entry for file in self._files for entry in _entries(file, self._name)]

    def transport(self, *arguments: Any, **options: Any) -> paramiko.Transport:
        """A server has several kinds of key. Ask for a kind that we know, lest another look like a change."""
        transport = paramiko.Transport(*arguments, **options)
        known = {entry.kind for entry in self._entries}
        known |= {"rsa-sha2-512", "rsa-sha2-256"} if "ssh-rsa" in known else set()
        security = transport.get_security_options()
        security.key_types = sorted(security.key_types, key=lambda kind: kind not in known)
        return transport

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        """Paramiko is given no keys of its own, so it calls this for every host."""
        matching = [entry for entry in self._entries if entry.key == key.get_base64()]
        others = [entry for entry in self._entries if not entry.revoked]
        if any(entry.revoked for entry in matching):
            raise ToolError(f"The host key of {self._name} is marked as revoked.", "Give the board new host keys.")
        if self._trusted and self._trusted != key.fingerprint:
            raise ToolError(
                f"The host key of {self._name} is {key.fingerprint}, not {self._trusted}.",
                "Check the address and the fingerprint: this may be another machine.",
            )
        if matching:
            return
        if others:
            forget = shlex.join(["ssh-keygen", "-R", self._name, "-f", str(others[0].file)])
            raise ToolError(
                f"The host key of {self._name} has changed: it is now {key.fingerprint}.",
                "That is expected of a reflashed board, or another one at the same address; otherwise someone may be "
                f"intercepting. If you expect it, run `{forget}`, and add --trust-host-key {key.fingerprint}",
            )
        if not self._trusted and self._checking not in ("accept-new", "no", "off"):
            raise ToolError(
                f"The host key of {self._name} is not known: {key.get_name()} {key.fingerprint}.",
                "Compare it with what `for key in /etc/ssh/*.pub; do ssh-keygen -lf $key; done` prints on the board. "
                f"To trust it, add --trust-host-key {key.fingerprint}, or log in once with `ssh`.",
            )
        self._remember(key)

    def _remember(self, key: paramiko.PKey) -> None:
        file = self._files[0]
        try:
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            unfinished_line = file.is_file() and file.read_bytes()[-1:] not in (b"", b"\n")
            with file.open("a", encoding="utf-8") as stream:
                stream.write("\n" * unfinished_line + f"{self._name} {key.get_name()} {key.get_base64()}\n")
        except OSError:
            pass  # Read-only, as in a container. The key is trusted for this run all the same.


def _entries(file: Path, name: str) -> Iterator[_Entry]:
    """Paramiko's own reader fails on marker lines, and knows no wildcards."""
    for line in file.read_text("utf-8-sig", "replace").splitlines() if file.is_file() else ():
        fields = line.split()
        marker = fields.pop(0) if fields and fields[0].startswith(("@", "#")) else ""
        if marker in ("", "@revoked") and len(fields) >= 3 and _names_host(fields[0], name):
            yield _Entry(file, marker == "@revoked", fields[1], fields[2])


def _names_host(patterns: str, name: str) -> bool:
    if re.fullmatch(r"\|1\|[A-Za-z0-9+/]{27}=\|\S+", patterns):
        return paramiko.HostKeys.hash_host(name, patterns) == patterns
    matching = [
        pattern
        for pattern in patterns.split(",")
        if re.fullmatch(re.escape(pattern.lstrip("!")).replace(r"\*", ".*").replace(r"\?", "."), name, re.IGNORECASE)
    ]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)
