"""What a container borrows from the host: the user's identity, SSH keys and agent, and a Coral."""

import getpass
import os
import sys
from pathlib import Path
from typing import Any

from edgetpu_pipeline.container.mounts import Mount, inside

ROOT = Path("/")  # Where dev and usr are.
AGENT_SOCKET = "/run/ssh-agent.sock"
_DESKTOP_AGENT_SOCKET = Path("/run/host-services/ssh-auth.sock")  # Docker Desktop's relay of the Mac's agent.
_USB_DEVICES_RULE = "c 189:* rmw"


def is_rootless(engine_info: dict[str, Any]) -> bool:
    return any("rootless" in option for option in engine_info.get("SecurityOptions") or ())


def user_options(rootless: bool) -> dict[str, Any]:
    """Files belong to the user, whose groups open the Coral. A rootless engine's root is that user already."""
    if rootless or sys.platform == "win32":
        return {"user": "0:0"}
    groups = {*os.getgroups(), *([0] if sys.platform == "darwin" else [])}  # The relay of the agent is root's.
    return {"user": f"{os.getuid()}:{os.getgid()}", "group_add": [str(group) for group in sorted(groups)]}


def ssh_access() -> tuple[list[Mount], dict[str, str]]:
    """Mounts and variables that let the container log in wherever the user can."""
    home = Path.home()
    folders = (home / ".ssh", home / ".config" / "mdt" / "keys")
    mounts = [Mount(folder.resolve(), inside(folder)) for folder in folders if folder.is_dir()]
    environment = {"HOME": inside(home), "USER": getpass.getuser()}
    agent = os.environ.get("SSH_AUTH_SOCK")
    if agent and Path(agent).exists():
        mounts.append(Mount(_DESKTOP_AGENT_SOCKET if sys.platform == "darwin" else Path(agent), AGENT_SOCKET, True))
        environment["SSH_AUTH_SOCK"] = AGENT_SOCKET
    return mounts, environment


def coral_access(rootless: bool) -> tuple[list[Mount], dict[str, Any]]:
    """Mounts and options for the host's Corals and its libedgetpu, which no package archive offers the image."""
    mounts: list[Mount] = []
    options: dict[str, Any] = {"devices": [f"{node}:{node}:rw" for node in sorted(ROOT.glob("dev/apex_*"))]}
    if (bus := ROOT / "dev/bus/usb").is_dir():
        # The whole bus, not one device: the stick comes back as a new device once its firmware is loaded.
        mounts.append(Mount(bus, "/dev/bus/usb", writable=True))
        options |= {} if rootless else {"device_cgroup_rules": [_USB_DEVICES_RULE]}
    libraries = [*ROOT.glob("usr/lib/*/libedgetpu.so.1"), *ROOT.glob("usr/*/lib/libedgetpu.so.1")]
    mounts += [Mount(library.resolve(), "/usr/lib/libedgetpu.so.1") for library in libraries[:1]]
    return mounts, options
