"""Runs a task in the project's image, on the code of this very installation."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from edgetpu_pipeline.container import engine, host
from edgetpu_pipeline.container.compiler import base_image_argument
from edgetpu_pipeline.container.mounts import Mount, inside, plan_mounts
from edgetpu_pipeline.errors import ToolError
from edgetpu_pipeline.support.demo import demo_recipe, project_root
from edgetpu_pipeline.support.files import CACHE_VARIABLE, cache_folder

IMAGE_VARIABLE = "EDGETPU_PIPELINE_IMAGE"
DEFAULT_IMAGE = "edgetpu-pipeline:local"
_PACKAGE = Path(__file__).parents[1]
_PACKAGE_IN_IMAGE = "/opt/edgetpu-pipeline/pipeline/edgetpu_pipeline"


def image_context() -> dict[str, Path]:
    """What the Dockerfile copies. A wheel carries it all, though not in a checkout's layout."""
    root = project_root()
    names = ("Dockerfile", "pyproject.toml", "constraints.txt", "make/install.py", "representative_data")
    demo = demo_recipe().relative_to(root).as_posix()
    return {**{name: root / name for name in (*names, demo)}, "pipeline/edgetpu_pipeline": _PACKAGE}


def toolchain_job(
    arguments: Sequence[str], inputs: Iterable[Path], outputs: Iterable[Path], rootless: bool
) -> engine.ContainerCommand:
    writable = [*outputs, cache_folder()]
    for folder in writable:
        folder.mkdir(parents=True, exist_ok=True)  # The engine would make it, as root's.
    ssh_mounts, ssh_environment = host.ssh_access()
    coral_mounts, coral_options = host.coral_access(rootless)
    # The running code takes the place of the image's copy, so that the image is never behind it.
    code = Mount(_PACKAGE, _PACKAGE_IN_IMAGE)
    mounts = {m.target: m for m in (*ssh_mounts, *coral_mounts, code, *plan_mounts(inputs, writable))}
    network: dict[str, Any] = {"network_mode": "host"} if sys.platform == "linux" else {}
    return engine.ContainerCommand(
        os.environ.get(IMAGE_VARIABLE) or DEFAULT_IMAGE,
        ["edgetpu-pipeline", *arguments],
        inside(Path.cwd()),
        list(mounts.values()),
        {**ssh_environment, CACHE_VARIABLE: inside(cache_folder()), "PYTHONUNBUFFERED": "1"},
        {**host.user_options(rootless), **coral_options, **network},
    )


def ensure_image(client: Any, image: str) -> None:
    """Our own image is built if it is missing, without the compiler: only its user can accept that licence."""
    if engine.has_image(client, image):
        return
    if image != DEFAULT_IMAGE:
        raise ToolError(f"There is no image {image}.", f"Build it with `make image`, or unset {IMAGE_VARIABLE}.")
    engine.build_image(client, image, image_context(), {"WITHOUT_COMPILER": "yes", **base_image_argument()})


def run_task(
    arguments: Sequence[str],
    inputs: Iterable[Path],
    outputs: Iterable[Path],
    on_output: Callable[[bytes], object],
    on_errors: Callable[[bytes], object],
) -> int:
    """Run `edgetpu-pipeline ARGUMENTS`, which reads `inputs` and writes into the folders `outputs`."""
    with engine.open_engine("--container") as client:
        job = toolchain_job(arguments, inputs, outputs, host.is_rootless(client.info()))
        ensure_image(client, job.image)
        code = engine.run_container(client, job, on_output, on_errors)
    assert code is not None
    return code
