"""Logging in: addresses, the ssh configuration, keys and host keys, against a real sshd."""

import re
import shlex
import shutil
import socket
import subprocess

import pytest

from edgetpu_pipeline.board.link import Link
from edgetpu_pipeline.board.ssh import connect
from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.recipe.board import BoardSection
from tests.board.sshd import LOOPBACK, make_key, public, wait_until
from tests.helpers.requirements import program


def log_in(address, **settings):
    """Connect, and prove that a program runs there."""
    with connect(address, BoardSection(**settings)) as board, Link(board, "releases", 60) as keeper:
        assert keeper.call("close") is None


def refusal(address, **settings):
    with pytest.raises(ToolError) as caught:
        log_in(address, **settings)
    return caught.value


def alias(sshd, name="coral"):
    return f"Host {name}\n  HostName {LOOPBACK}\n  Port {sshd.port}  # a comment\n  User {sshd.user}\n"


def test_an_alias_from_an_included_file_brings_its_own_key(sshd, home):
    (home / ".ssh/id_ed25519").rename(home / "my key")
    (home / ".ssh/config.d").mkdir()
    keys = '  IdentityFile ~/absent\n  IdentityFile "~/my key"\n  ProxyJump none\n'
    (home / ".ssh/config.d/boards").write_text(alias(sshd) + keys)
    (home / ".ssh/config").write_text("Include config.d/*\nHost other\n  Port 1\n")
    log_in("coral")


def test_mdts_rsa_key_is_found(sshd, home):
    (home / ".ssh/id_ed25519").unlink()
    (home / ".config/mdt/keys").mkdir(parents=True)
    key = make_key(home / ".config/mdt/keys/mdt.key", "-t", "rsa", "-b", "2048", "-m", "PEM")
    sshd.authorize(key)
    key.with_suffix(".key.pub").unlink()
    log_in(sshd.address)


@pytest.mark.parametrize("kind", ["rsa", "ecdsa", "ed25519"])
def test_identity_names_a_key_of_any_kind(sshd, home, kind):
    (home / ".ssh/id_ed25519").unlink()
    sshd.authorize(make_key(home / "key", "-t", kind))
    log_in(sshd.address, identity=home / "key")


def test_the_agent_supplies_a_key_that_has_a_passphrase(sshd, home, monkeypatch, tmp_path_factory):
    key, agent_socket = home / ".ssh/id_ed25519", tmp_path_factory.mktemp("agent") / "socket"
    with subprocess.Popen([program("ssh-agent"), "-D", "-a", agent_socket], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_until(agent_socket.exists)
            monkeypatch.setenv("SSH_AUTH_SOCK", str(agent_socket))
            subprocess.run([program("ssh-keygen"), "-q", "-p", "-a", "1", "-N", "secret", "-f", key], check=True)
            assert "ssh-add" in refusal(sshd.address).remedy
            subprocess.run([program("ssh-add"), "-q", sshd.user_key], check=True)
            log_in(sshd.address)
        finally:
            agent.terminate()


def test_a_key_that_the_board_does_not_know_is_explained(sshd, home):
    shutil.copy(make_key(home / "stranger"), home / ".ssh/id_ed25519")
    error = refusal(sshd.address)
    assert error.cause.startswith(f"No key let {sshd.user} log in")
    assert "takes one key only" in error.remedy and "copy ~/.config/mdt/keys/mdt.key" in error.remedy


def test_an_unknown_host_is_refused_until_its_fingerprint_is_given(sshd, home):
    (home / ".ssh/known_hosts").write_text("# no line end")
    before = sshd.connections()
    fingerprint = re.search(r"--trust-host-key (SHA256:[\w+/]+)", refusal(sshd.address).remedy)[1]
    assert fingerprint in subprocess.check_output([program("ssh-keygen"), "-lf", sshd.host_keys[0]], text=True)
    assert "may be another machine" in refusal(sshd.address, host_key="SHA256:" + "A" * 43).remedy
    assert sshd.connections() == before

    log_in(sshd.address, host_key=fingerprint)
    assert (home / ".ssh/known_hosts").read_text() == "# no line end\n" + sshd.known_hosts_line()
    log_in(sshd.address)


def test_a_changed_host_key_is_refused_and_the_remedy_works(sshd, home):
    (home / ".ssh/known_hosts").write_text(f"[{LOOPBACK}]:{sshd.port} {public(make_key(home / 'old'))}\n")
    error = refusal(sshd.address)
    assert "has changed" in error.cause
    fingerprint = error.remedy.split()[-1]
    assert "has changed" in refusal(sshd.address, host_key=fingerprint).cause

    subprocess.run(shlex.split(error.remedy.split("`")[1]), check=True, capture_output=True)
    log_in(sshd.address, host_key=fingerprint)


def test_known_hosts_may_be_hashed_cluttered_and_hold_only_the_rsa_key(sshd, home):
    known_hosts = home / ".ssh/known_hosts"
    known_hosts.write_text(sshd.known_hosts_line(key=1))
    subprocess.run([program("ssh-keygen"), "-H", "-f", known_hosts], check=True, capture_output=True)
    known_hosts.write_text(f"@cert-authority * {public(sshd.user_key)}\nnonsense\n\n{known_hosts.read_text()}")
    log_in(sshd.address)


def test_a_revoked_host_key_is_refused(sshd, home):
    (home / ".ssh/known_hosts").write_text(f"{sshd.known_hosts_line()}@revoked * {public(sshd.host_keys[0])}\n")
    assert "revoked" in refusal(sshd.address).cause


def test_host_key_settings_of_the_configuration_are_honoured(sshd, home):
    settings = "  HostKeyAlias lab\n  UserKnownHostsFile ~/hosts\n  StrictHostKeyChecking accept-new\n"
    (home / ".ssh/config").write_text(alias(sshd) + settings)
    log_in("coral")
    assert (home / "hosts").read_text() == f"lab {public(sshd.host_keys[0])}\n"


def test_a_jump_host_is_used_and_its_key_is_checked_too(sshd, relay, home):
    (home / ".ssh/config").write_text(alias(sshd) + f"  ProxyJump {relay.address}\n")
    before = sshd.connections()
    log_in("coral")
    assert sshd.connections() == before + 2
    (home / ".ssh/known_hosts").write_text(sshd.known_hosts_line())
    assert f":{relay.port} is not known" in refusal("coral").cause


def test_a_proxy_command_is_used(sshd, home):
    (home / "proxy").write_text('touch "$0.used"; exec 3<>"/dev/tcp/$1/$2"; cat <&3 & exec cat >&3\n')
    (home / ".ssh/config").write_text(alias(sshd) + f"  ProxyCommand bash {home}/proxy %h %p\n")
    log_in("coral")
    assert (home / "proxy.used").exists()


@pytest.mark.parametrize("config", ["ConnectTimeout soon", "Include config", "Host"])
def test_a_broken_configuration_is_bad_input(sshd, home, config):
    (home / ".ssh/config").write_text(config)
    with pytest.raises(InputError, match="Correct"):
        log_in(sshd.address)


def test_what_a_login_script_prints_does_no_harm(sshd):
    (sshd.home / ".bashrc").write_text("printf 'Welcome\\n{no line end'\n")
    log_in(sshd.address)


def test_a_login_shells_refusal_is_quoted(sshd):
    (sshd.home / ".bashrc").write_text("echo This account is currently not available.; exit 1\n")  # As nologin does.
    error = refusal(sshd.address)
    assert "did not start Python" in error.cause and "This account is currently not available." in error.remedy


@pytest.mark.parametrize("text", ["You have mail.", "42"])
def test_late_output_from_a_login_script_is_named(sshd, text):
    script = f"(until [ -e ~/go ]; do sleep 0.02; done; echo {text}; touch ~/printed) &\n"
    (sshd.home / ".bashrc").write_text(script)
    with connect(sshd.address, BoardSection()) as board, Link(board, "releases", 60) as keeper:
        keeper.call("close")
        (sshd.home / "go").touch()
        wait_until((sshd.home / "printed").exists)
        with pytest.raises(ToolError, match=f"printed into the connection: '{text}'"):
            keeper.call("close")


def test_a_closed_port_is_explained(home):
    with socket.socket() as closed:
        closed.bind((LOOPBACK, 0))
        assert refusal(f"me@{LOOPBACK}:{closed.getsockname()[1]}").cause.startswith("Cannot connect")


@pytest.mark.parametrize("address", ["me@", f"me@{LOOPBACK}:ssh", f"me@{LOOPBACK}:70000", "two words", "-oOption=1"])
def test_what_is_no_address_is_bad_input(home, address):
    with pytest.raises(InputError, match="is not a board's address"):
        log_in(address)


def test_a_missing_or_old_python_is_named(sshd):
    assert "no usable Python" in refusal(sshd.address, python="~/no such/python").cause
    old = sshd.home / "old python"
    old.write_text('#!/bin/sh\nexec python3 -c "import sys; sys.version_info = (3, 5, 3); $2"\n')
    old.chmod(0o755)
    assert "Python 3.5 is too old" in refusal(sshd.address, python="~/old python").cause
