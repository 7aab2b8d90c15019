"""Reads OpenSSH's client configuration, with the `Include` lines that Paramiko passes over."""

import glob
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

import paramiko

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.support.files import decode_text

SYSTEM_FOLDER = Path("/etc/ssh")
MAX_INCLUDE_DEPTH = 16  # As in OpenSSH.
_SETTING = re.compile(r"\s*(?P<key>\w+)[\s=]+(?P<value>.*)")


def load_ssh_config() -> paramiko.SSHConfig:
    files = (Path.home() / ".ssh" / "config", SYSTEM_FOLDER / "ssh_config")
    try:
        lines = [line for file in files for line in ("Host *", *_lines(file, file.parent, "Host *", depth=0))]
        return paramiko.SSHConfig.from_text("\n".join(lines))
    except (paramiko.SSHException, ValueError) as error:
        raise InputError(f"The ssh configuration cannot be read: {error}.", f"Correct {files[0]}.") from error


def _lines(file: Path, folder: Path, block: str, depth: int) -> Iterator[str]:
    """`block` is the Host or Match line in force, which an included file must not change for its includer."""
    if depth > MAX_INCLUDE_DEPTH:
        raise ValueError(f"{file} includes itself")
    if not file.is_file():
        return
    for line in decode_text(file.read_bytes(), "replace").splitlines():
        setting = _SETTING.fullmatch(line)
        key = setting["key"].lower() if setting else ""
        if setting and key == "include":
            for pattern in shlex.split(setting["value"], comments=True):
                for included in sorted(glob.glob(str(folder / Path(pattern).expanduser()))):  # noqa: PTH207 - absolute
                    yield from _lines(Path(included), folder, block, depth + 1)
                    yield block
        else:
            block = line if key in ("host", "match") else block
            yield line if key == "proxycommand" else re.sub(r"\s+#.*", "", line)
