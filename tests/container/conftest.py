"""Podman's real API, with storage of its own. It may be unable to start containers, so no test relies on that."""

import io
import os
import socket
import subprocess
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import docker
import pytest

from tests.board.sshd import wait_until
from tests.helpers.requirements import missing, program

BASE = "localhost/tiny-base:latest"


def _tiny_root():
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("empty"))
    return stream.getvalue()


@pytest.fixture(scope="session")
def podman_socket():
    if os.geteuid() != 0:
        missing("podman's service is run as root")
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:  # Podman refuses long paths.
        yield from _serving(Path(folder))


def _serving(folder):
    storage = [f"--root={folder}/storage", f"--runroot={folder}/run", f"--tmpdir={folder}/tmp", "--storage-driver=vfs"]
    podman = [program("podman"), *storage, "--cgroup-manager=cgroupfs", "--events-backend=file"]
    subprocess.run([*podman, "import", "--quiet", "-", BASE], input=_tiny_root(), check=True, capture_output=True)
    # No registry may be asked for anything, whatever a test gets wrong.
    (folder / "registries.conf").write_text("unqualified-search-registries = []\n")
    environment = os.environ | {
        "BUILDAH_ISOLATION": "chroot",
        "CONTAINERS_REGISTRIES_CONF": f"{folder}/registries.conf",
    }
    command = [*podman, "system", "service", "--time=0", f"unix://{folder}/api"]
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as service:
        try:
            wait_until((folder / "api").exists)
            yield f"unix://{folder}/api"
        finally:
            service.terminate()


@pytest.fixture
def client(podman_socket, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", podman_socket)
    monkeypatch.setenv("EDGETPU_PIPELINE_BASE_IMAGE", BASE)
    with closing(docker.from_env()) as client:
        yield client


@pytest.fixture
def user(tmp_path, monkeypatch):
    """A user with SSH keys and an agent, at work in a folder of their own."""
    for folder in ("home/.ssh", "work"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind("agent")
        monkeypatch.setenv("SSH_AUTH_SOCK", str(tmp_path / "agent"))
        monkeypatch.chdir(tmp_path / "work")
        yield tmp_path


@pytest.fixture
def recipe(user):
    """A recipe whose model and data lie in folders far apart."""
    for folder in ("recipes/it's $(a) net", "weights/v1", "sets/coco/images/val"):
        (user / folder).mkdir(parents=True)
    (user / "weights/v1/net.tflite").touch()
    folder = user / "recipes/it's $(a) net"
    (folder / "recipe.toml").write_text(
        f'model = "../../weights/v1/net.tflite"\ndata = "{user}/sets/coco/images/val"\n'
    )
    return folder


def access(container, path):
    """Gives rw, ro or None, by the innermost mount that holds `path`."""
    holding = [mount for mount in container.attrs["Mounts"] if path.is_relative_to(mount["Destination"])]
    innermost = max(holding, key=lambda mount: len(mount["Destination"]), default=None)
    return innermost and ("rw" if innermost["RW"] else "ro")
