"""Runs the compiler in an amd64 container, on hosts where it cannot run by itself.

Nothing is built: the Docker SDK has only the classic builder, which fails across platforms (moby/moby#47823).
"""

import os
import platform
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

DEFAULT_BASE_IMAGE = "debian:12.11-slim"  # As in the Dockerfile.
PLATFORM = "linux/amd64"
BASE_IMAGE_VARIABLE = "EDGETPU_PIPELINE_BASE_IMAGE"
_PURPOSE = "The Edge TPU compiler runs only on x86-64 Linux, so here it"
_FOLDER = "/job"
_COMPILER_FOLDER = "/opt/compiler"


def runs_natively() -> bool:
    return sys.platform == "linux" and platform.machine() in ("x86_64", "AMD64")


def base_image_argument() -> dict[str, str]:
    base = os.environ.get(BASE_IMAGE_VARIABLE)
    return {"BASE_IMAGE": base} if base else {}


@dataclass(frozen=True)
class ContainerizedCompiler:
    image: str
    launcher: Path

    def run(self, arguments: Sequence[str], folder: Path, timeout: float) -> tuple[int | None, str]:
        """The exit code (None after a time-out) and all output. The compiler sees `folder`, and nothing else."""
        from edgetpu_pipeline.container import engine, host
        from edgetpu_pipeline.container.mounts import Mount

        program = (self.launcher, self.launcher.with_name("edgetpu_compiler_bin"))
        mounts = [Mount(path.resolve(), f"{_COMPILER_FOLDER}/{path.name}") for path in program if path.exists()]
        output = bytearray()
        with engine.open_engine(_PURPOSE) as client:
            user = host.user_options(host.is_rootless(client.info()))
            job = engine.ContainerCommand(
                self.image,
                [f"{_COMPILER_FOLDER}/{self.launcher.name}", *arguments],
                _FOLDER,
                [*mounts, Mount(folder.resolve(), _FOLDER, writable=True)],
                options={**user, "platform": PLATFORM, "network_mode": "none"},
            )
            engine.pull_if_missing(client, job)
            code = engine.run_container(client, job, output.extend, output.extend, timeout)
        return code, output.decode(errors="replace")


def containerized_compiler(launcher: Path) -> ContainerizedCompiler:
    """Wrap the user's own copy of the compiler, given its `edgetpu_compiler` script."""
    return ContainerizedCompiler(os.environ.get(BASE_IMAGE_VARIABLE) or DEFAULT_BASE_IMAGE, launcher)
