"""Runs the compiler in a small amd64 image, on hosts where it cannot run by itself."""

import os
import platform
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgetpu_pipeline.support.files import sha256, sha256_of_path

DOCKERFILE = Path(__file__).with_name("compiler.Dockerfile")
PLATFORM = "linux/amd64"
BASE_IMAGE_VARIABLE = "EDGETPU_PIPELINE_BASE_IMAGE"
_PURPOSE = "The Edge TPU compiler runs only on x86-64 Linux, so here it"
_FOLDER = "/job"


def runs_natively() -> bool:
    return sys.platform == "linux" and platform.machine() in ("x86_64", "AMD64")


def base_image_argument() -> dict[str, str]:
    base = os.environ.get(BASE_IMAGE_VARIABLE)
    return {"BASE_IMAGE": base} if base else {}


@dataclass(frozen=True)
class ContainerizedCompiler:
    image: str

    def run(self, arguments: Sequence[str], folder: Path, timeout: float) -> tuple[int | None, str]:
        """The exit code (None after a time-out) and all output. The compiler sees `folder`, and nothing else."""
        from edgetpu_pipeline.container import engine, host
        from edgetpu_pipeline.container.mounts import Mount

        output = bytearray()
        with engine.open_engine(_PURPOSE) as client:
            user = host.user_options(host.is_rootless(client.info()))
            job = engine.ContainerCommand(
                self.image,
                arguments,
                _FOLDER,
                [Mount(folder.resolve(), _FOLDER, writable=True)],
                options={**user, "platform": PLATFORM, "network_mode": "none"},
            )
            code = engine.run_container(client, job, output.extend, output.extend, timeout)
        return code, output.decode(errors="replace")


def containerized_compiler(launcher: Path) -> ContainerizedCompiler:
    """Wrap the user's own copy of the compiler, given its `edgetpu_compiler` script. The image is built once."""
    from edgetpu_pipeline.container import engine

    files = {"Dockerfile": DOCKERFILE, "compiler/edgetpu_compiler": launcher}
    if (binaries := launcher.with_name("edgetpu_compiler_bin")).is_dir():
        files[f"compiler/{binaries.name}"] = binaries
    image = f"edgetpu-pipeline-compiler:{sha256(''.join(map(sha256_of_path, files.values())).encode())[:12]}"
    with engine.open_engine(_PURPOSE) as client:
        if not engine.has_image(client, image):
            engine.build_image(client, image, files, base_image_argument(), PLATFORM)
    return ContainerizedCompiler(image)
