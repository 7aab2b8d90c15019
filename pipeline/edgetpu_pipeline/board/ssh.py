"""A board, reached over SSH with the user's own configuration, agent and keys."""

import logging
import re
import shlex
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import fabric
import paramiko

from edgetpu_pipeline.board.host_keys import HostKeyPolicy
from edgetpu_pipeline.board.link import LinkError, Process
from edgetpu_pipeline.board.ssh_config import load_ssh_config
from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.recipe.board import BoardSection
from edgetpu_pipeline.support.progress import announce

MDT_KEY = Path("~/.config/mdt/keys/mdt.key")
_CONNECT_SECONDS = 15
_MAX_JUMPS = 8
_ADDRESS = re.compile(
    r"(ssh://)?((?P<user>\S+)@)?"
    r"((?P<name>\w[\w.-]*)|\[(?P<bracketed>[\w:.%-]+)\]|(?P<ipv6>\w*:\w*:[\w:.%-]*))(:(?P<port>[0-9]{1,5}))?"
)

# Paramiko logs tracebacks from its own thread; what users need of them is raised as well.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class Board:
    def __init__(self, name: str, transport: paramiko.Transport, python: str) -> None:
        self.name, self._transport = name, transport
        # Only a leading ~/ is left for the login shell to read.
        self._python = "~/" + shlex.quote(python[2:]) if python.startswith("~/") else shlex.quote(python)

    def start_python(self, code: str) -> Process:
        try:
            channel = self._transport.open_session(timeout=_CONNECT_SECONDS)
            channel.exec_command(f"{self._python} -c {shlex.quote(code)}")
        except (paramiko.SSHException, OSError, EOFError) as error:
            raise LinkError(f"The connection to {self.name} was lost.", "Check the network, and try again.") from error

        def exit_status() -> int | None:
            channel.status_event.wait(_CONNECT_SECONDS)
            if channel.exit_status == -1:
                self._transport.join(0.2)  # Its channels close a moment before it says that it is down.
            return channel.exit_status if self._transport.is_active() or channel.exit_status != -1 else None

        def close() -> None:
            with suppress(OSError, EOFError):
                channel.close()

        return Process(
            send=channel.sendall,
            read_output=lambda: channel.recv(1 << 16),
            read_errors=lambda: channel.recv_stderr(1 << 16),
            end_input=channel.shutdown_write,
            exit_status=exit_status,
            kill=close,
        )


@contextmanager
def connect(address: str, section: BoardSection) -> Iterator[Board]:
    """`address` is user@host, user@host:port, or an alias from the ssh configuration."""
    announce(f"Connecting to {address}")
    config = fabric.Config(ssh_config=load_ssh_config(), lazy=True)
    if section.identity and not section.identity.is_file():
        raise InputError(f"There is no key at {section.identity}.", "Check --identity.")
    with ExitStack() as stack:
        connection = _open(address, config, section, stack)
        yield Board(address, connection.transport, section.python or "python3")


def _open(
    address: str,
    config: fabric.Config,
    section: BoardSection,
    stack: ExitStack,
    through: fabric.Connection | None = None,
    jumps: int = 0,
) -> fabric.Connection:
    """Jump hosts are opened here too, since Fabric would accept any key from them."""
    user, host, port = _parsed(address)
    settings = config.base_ssh_config.lookup(host)
    if not through and settings.get("proxyjump", "none") != "none":
        if jumps > _MAX_JUMPS:
            raise InputError(f"The ProxyJump of {host} forms a loop.", "Correct the ssh configuration.")
        for hop in settings["proxyjump"].split(","):
            through = _open(hop.strip(), config, BoardSection(), stack, through, jumps + 1)
    gateway = through or settings.get("proxycommand") or False
    try:
        connection = fabric.Connection(host, user, port, config, gateway, forward_agent=False)
    except ValueError as error:
        raise InputError(
            f"The Port or ConnectTimeout of {host} is not a number.", "Correct the ssh configuration."
        ) from error
    stack.callback(connection.close)
    _log_in(connection, section)
    return connection


def _log_in(connection: fabric.Connection, section: BoardSection) -> None:
    settings = connection.ssh_config
    policy = HostKeyPolicy(connection.host, connection.port, settings, section.host_key)
    connection.client.set_missing_host_key_policy(policy)
    connection.connect_timeout = connection.connect_timeout or _CONNECT_SECONDS
    keys = [section.identity, *map(Path, settings.get("identityfile", ())), MDT_KEY]
    connection.connect_kwargs = {
        "key_filename": [str(key.expanduser()) for key in keys if key and key.expanduser().is_file()],
        "look_for_keys": settings.get("identitiesonly") != "yes",
        "transport_factory": policy.transport,
    }
    try:
        connection.open()
    except (paramiko.SSHException, OSError, EOFError, ValueError) as error:
        raise _explained(error, connection) from error
    if isinstance(connection.transport.sock, socket.socket):  # Calls are small, and each waits for its answer.
        connection.transport.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _parsed(address: str) -> tuple[str | None, str, int | None]:
    match = _ADDRESS.fullmatch(address.strip())
    port = int(match["port"]) if match and match["port"] else None
    if not match or (port is not None and not 0 < port < 1 << 16):
        raise InputError(f"{address!r} is not a board's address.", "Give user@host, user@host:port or an ssh alias.")
    return match["user"], match["name"] or match["bracketed"] or match["ipv6"], port


def _explained(error: Exception, connection: fabric.Connection) -> ToolError:
    where = f"{connection.host}, port {connection.port}"
    transport = connection.client.get_transport()
    # Paramiko raises whatever the last key that it tried gave, so the state tells more than the error does.
    if isinstance(error, paramiko.AuthenticationException) or (transport and transport.initial_kex_done):
        return ToolError(
            f"No key let {connection.user} log in to {where}.",
            "Check the user's name. A Dev Board takes one key only, from the first `mdt shell` over its USB-C port. "
            f"For a second computer, copy {MDT_KEY} from the first, or run `mdt pushkey` there, or add a key by the "
            "serial console. For another host, run `ssh-copy-id`. --identity names a key; one with a passphrase has "
            "to be in the agent: `ssh-add KEY`.",
        )
    reason = "the name is unknown" if isinstance(error, socket.gaierror) else str(error) or "it hung up"
    return ToolError(
        f"Cannot connect to {where}: {reason}.",
        "Check that the board is on, and that `ssh` reaches it. `mdt devices` lists Dev Boards.",
    )
