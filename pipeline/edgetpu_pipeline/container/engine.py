"""Builds images and runs containers through the Docker API, which Podman serves too."""

import io
import tarfile
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import docker
import requests
from docker.errors import DockerException, ImageNotFound, NotFound

from edgetpu_pipeline.container.mounts import Mount
from edgetpu_pipeline.errors import ToolError
from edgetpu_pipeline.support.progress import announce

_FAILURES = (DockerException, requests.RequestException)
_STOP_SECONDS = 10


@dataclass(frozen=True)
class ContainerCommand:
    """One run of a container. `options` are further arguments of the SDK's `containers.create`."""

    image: str
    command: Sequence[str]
    folder: str
    mounts: Sequence[Mount] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)


@contextmanager
def open_engine(purpose: str) -> Iterator[docker.DockerClient]:
    """`purpose` completes "... needs Docker or Podman". The engine's errors inside the block become ToolErrors."""
    try:
        client = docker.from_env()
        client.ping()
    except _FAILURES as error:
        denied = "Permission denied" in str(error)
        raise ToolError(
            f"{purpose} needs Docker or Podman, and " + ("this user may not use it." if denied else "none answers."),
            "Add the user to the group docker, and log in again."
            if denied
            else "Install and start Docker. For Podman, set DOCKER_HOST to the socket of `podman system service`.",
        ) from error
    with closing(client):
        try:
            yield client
        except _FAILURES as error:
            reason = getattr(error, "explanation", None) or error
            raise ToolError(f"The container engine failed: {reason}", "Check that `docker run` works.") from error


def has_image(client: docker.DockerClient, tag: str) -> bool:
    try:
        client.images.get(tag)
    except ImageNotFound:
        return False
    return True


def build_image(
    client: docker.DockerClient,
    tag: str,
    files: Mapping[str, Path],
    arguments: Mapping[str, str],
) -> None:
    """`files` is the build's context: files and folders by their names in it, the Dockerfile included."""
    announce(f"Building the image {tag}")
    last_lines: deque[str] = deque(maxlen=12)
    options = {"tag": tag, "buildargs": dict(arguments), "rm": True, "forcerm": True}
    for event in client.api.build(fileobj=_archive(files), custom_context=True, decode=True, **options):
        last_lines.extend(line for line in event.get("stream", "").splitlines() if line.strip())
        if "error" in event:
            output = "\n".join(last_lines)
            raise ToolError(f"The image {tag} did not build: {event['error'].strip()}", f"Its last output:\n{output}")


def create_container(client: docker.DockerClient, job: ContainerCommand) -> Any:
    return client.containers.create(
        job.image,
        list(job.command),
        working_dir=job.folder,
        environment=dict(job.environment),
        mounts=[docker.types.Mount(m.target, str(m.source), "bind", read_only=not m.writable) for m in job.mounts],
        init=True,  # So that signals reach the command, and its children are reaped.
        **job.options,
    )


def pull_if_missing(client: docker.DockerClient, job: ContainerCommand) -> None:
    """Only creating a container tells whether the image is there for the job's platform, or only for another."""
    try:
        create_container(client, job).remove()
    except NotFound:
        announce(f"Downloading the image {job.image}")
        for event in client.api.pull(job.image, platform=job.options.get("platform"), stream=True, decode=True):
            if "error" in event:
                raise ToolError(f"Cannot download {job.image}: {event['error']}", "Check the network.") from None


def run_container(
    client: docker.DockerClient,
    job: ContainerCommand,
    on_output: Callable[[bytes], object],
    on_errors: Callable[[bytes], object],
    timeout: float | None = None,
) -> int | None:
    """The exit code, or None after `timeout` seconds. However this ends, the container is removed."""
    container = create_container(client, job)
    timed_out = threading.Event()

    def kill() -> None:
        timed_out.set()
        with suppress(*_FAILURES):
            container.kill()

    timer = threading.Timer(timeout or 0, kill)
    try:
        chunks = container.attach(stream=True, demux=True)  # Before the start, so that no output is missed.
        container.start()
        if timeout:
            timer.start()
        for output, errors in chunks:
            on_output(output) if output else on_errors(errors or b"")
        code = container.wait()["StatusCode"]
        return None if timed_out.is_set() else code
    except KeyboardInterrupt:
        with suppress(*_FAILURES):  # Let the command clean up, as it would outside.
            container.kill("SIGINT")
            container.wait(timeout=_STOP_SECONDS)
        raise
    finally:
        timer.cancel()
        with suppress(*_FAILURES):
            container.remove(force=True)


def _archive(files: Mapping[str, Path]) -> io.BytesIO:
    def normalized(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if "__pycache__" in member.name.split("/"):
            return None
        member.uid = member.gid = 0
        member.mode = 0o755  # Any user may run the image, and Windows keeps no execute bits.
        return member

    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", dereference=True) as archive:
        for name, path in files.items():
            archive.add(path, name, filter=normalized)
    stream.seek(0)
    return stream
