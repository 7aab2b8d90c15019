import shutil

import pytest

from edgetpu_pipeline.board import ssh_config
from tests.board.sshd import Relay, Sshd


@pytest.fixture(scope="session")
def running_sshd(tmp_path_factory):
    server = Sshd(tmp_path_factory.mktemp("board"))
    yield server
    server.stop()


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user with an empty ~/.ssh, no agent, and none of this machine's ssh configuration."""
    folder = tmp_path / "user"
    (folder / ".ssh").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setattr(ssh_config, "SYSTEM_FOLDER", tmp_path / "etc")
    return folder


@pytest.fixture
def sshd(running_sshd, home):
    """An empty board with one working Coral, which the user knows and can log in to."""
    shutil.rmtree(running_sshd.home)
    running_sshd.home.mkdir()
    running_sshd.set_coral()
    shutil.copy(running_sshd.user_key, home / ".ssh" / "id_ed25519")
    (home / ".ssh" / "known_hosts").write_text(running_sshd.known_hosts_line())
    return running_sshd


@pytest.fixture
def relay(sshd, home):
    relay = Relay(sshd.port)
    relay.address = sshd.address.replace(f":{sshd.port}", f":{relay.port}")
    with (home / ".ssh" / "known_hosts").open("a") as known_hosts:
        known_hosts.write(sshd.known_hosts_line(relay.port))
    yield relay
    relay.close()
