"""A real sshd on a loopback port, with keys and a home folder of its own, and a relay whose cable can be cut."""

import getpass
import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from tests.helpers.requirements import program

CORAL_DOUBLE = Path(__file__).with_name("coral_double")
LOOPBACK = "127.0.0.1"


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def make_key(path, *options):
    subprocess.run([program("ssh-keygen"), "-q", "-N", "", "-f", path, *(options or ("-t", "ed25519"))], check=True)
    return path


def public(key):
    return " ".join(Path(f"{key}.pub").read_text().split()[:2])


class Sshd:
    def __init__(self, folder):
        self.folder, self.home, self.user = folder, folder / "home", getpass.getuser()
        self.coral_file = folder / "coral.json"
        self.home.mkdir()
        self.host_keys = [make_key(folder / f"host_{kind}", "-t", kind) for kind in ("ed25519", "rsa")]
        self.user_key = make_key(folder / "user_key")
        self.authorize(self.user_key)
        with socket.create_server((LOOPBACK, 0)) as unused:
            self.port = unused.getsockname()[1]
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        (folder / "sshd_config").write_text(self._config())
        command = [program("sshd"), "-D", "-f", folder / "sshd_config", "-E", folder / "sshd.log"]
        self._process = subprocess.Popen(command)
        wait_until(lambda: (folder / "sshd.log").exists() and "listening" in (folder / "sshd.log").read_text())

    def _config(self):
        path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
        variables = f"HOME={self.home} PATH={path} PYTHONPATH={CORAL_DOUBLE} CORAL_DOUBLE={self.coral_file}"
        return "\n".join(
            [
                f"ListenAddress {LOOPBACK}:{self.port}",
                *(f"HostKey {key}" for key in self.host_keys),
                f"AuthorizedKeysFile {self.folder}/authorized_keys",
                f"SetEnv {variables} OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE=1",
                "PidFile none",
                "StrictModes no",
                "PasswordAuthentication no",
                "KbdInteractiveAuthentication no",
                "PermitUserRC no",
            ]
        )

    @property
    def address(self):
        return f"{self.user}@{LOOPBACK}:{self.port}"

    def known_hosts_line(self, port=None, key=0):
        return f"[{LOOPBACK}]:{port or self.port} {public(self.host_keys[key])}\n"

    def authorize(self, key):
        with (self.folder / "authorized_keys").open("a") as keys:
            keys.write(public(key) + "\n")

    def set_coral(self, **settings):
        self.coral_file.write_text(json.dumps(settings))

    def connections(self):
        return (self.folder / "sshd.log").read_text().count("Accepted publickey")

    def stop(self):
        self._process.terminate()
        self._process.wait()


class Relay:
    """Forwards connections to `port`. `cut` ends them; `pull_cable` leaves them open, and drops all that is sent."""

    def __init__(self, port):
        self._target, self._sockets, self._silent = port, [], False
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        for end in self._sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def pull_cable(self):
        self._silent = True

    def close(self):
        self._sockets.append(self._listener)
        self.cut()
        for end in self._sockets:
            end.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection((LOOPBACK, self._target))
                self._sockets += [client, server]
                for pair in ((client, server), (server, client)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._forward, args=pair, daemon=True).start()

    def _forward(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if not self._silent:
                    sink.sendall(data)
            if not self._silent:
                sink.shutdown(socket.SHUT_WR)
