"""The SDK calls against podman's real API, and the life of a container against a scripted one."""

import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from docker.errors import NotFound

from edgetpu_pipeline.container import engine
from edgetpu_pipeline.container.compiler import containerized_compiler
from edgetpu_pipeline.errors import ToolError
from tests.container.conftest import BASE

JOB = engine.ContainerCommand(BASE, ["/no/such/program"], "/")


def test_no_engine_is_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
    with (
        pytest.raises(ToolError, match="Testing needs Docker or Podman, and none answers"),
        engine.open_engine("Testing"),
    ):
        pass


def test_the_compiler_is_mounted_into_the_base_image_and_nothing_is_built(client, tmp_path, monkeypatch):
    for folder in ("my compiler/edgetpu_compiler_bin", "job"):
        (tmp_path / folder).mkdir(parents=True)
    launcher, created = tmp_path / "my compiler/edgetpu_compiler", []
    launcher.touch()

    def only_create(client, job, *_):
        container = engine.create_container(client, job)
        created.append(container.attrs)
        container.remove()
        return 0

    monkeypatch.setattr(engine, "run_container", only_create)
    images = client.images.list()
    assert containerized_compiler(launcher).run(["--version"], tmp_path / "job", 10) == (0, "")

    assert client.images.list() == images and client.containers.list(all=True) == []
    config, mounts = created[0]["Config"], created[0]["Mounts"]
    assert (config["Image"], config["Cmd"]) == (BASE, ["/opt/compiler/edgetpu_compiler", "--version"])
    assert {mount["Destination"]: mount["RW"] for mount in mounts} == {
        "/opt/compiler/edgetpu_compiler": False,
        "/opt/compiler/edgetpu_compiler_bin": False,
        "/job": True,
    }


def test_a_base_that_is_there_only_for_the_hosts_platform_is_pulled_for_amd64():
    def create(*_, **__):
        raise NotFound("image with reference debian was found but does not provide the specified platform")

    def pull(image, platform, **_):
        yield {"error": f"no {image} for {platform}"}  # With status 200, as the engine reports it.

    client = SimpleNamespace(containers=SimpleNamespace(create=create), api=SimpleNamespace(pull=pull))
    with pytest.raises(ToolError, match="no base for linux/amd64"):
        engine.pull_if_missing(client, engine.ContainerCommand("base", [], "/", options={"platform": "linux/amd64"}))


def test_a_failed_image_build_shows_its_output(client, tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {BASE}\nCOPY absent /\n")
    with pytest.raises(ToolError, match=r"(?s)did not build.*COPY absent"):
        engine.build_image(client, "broken", {"Dockerfile": Path(tmp_path, "Dockerfile")}, {})


def test_a_container_that_cannot_start_is_an_error_and_is_removed(client):
    with pytest.raises(ToolError, match="The container engine failed"), engine.open_engine("Testing") as opened:
        engine.run_container(opened, JOB, print, print)
    assert client.containers.list(all=True) == []


class ScriptedContainer:
    def __init__(self, script):
        self.script, self.calls, self.killed = script, [], threading.Event()

    def attach(self, **options):
        self.calls.append("attach")
        return self.script(self)

    def start(self):
        self.calls.append("start")

    def wait(self, timeout=None):
        return {"StatusCode": 2}

    def kill(self, signal="SIGKILL"):
        self.calls.append(signal)
        self.killed.set()

    def remove(self, force):
        self.calls.append("remove")

    def run(self, *arguments):
        client = SimpleNamespace(containers=SimpleNamespace(create=lambda *_, **__: self))
        return engine.run_container(client, JOB, *arguments)


def test_output_is_streamed_apart_and_the_exit_code_is_kept():
    container, output, errors = ScriptedContainer(lambda _: iter([(b"out", None), (None, b"err")])), [], []
    assert container.run(output.append, errors.append) == 2
    assert (output, errors, container.calls) == ([b"out"], [b"err"], ["attach", "start", "remove"])


def test_ctrl_c_reaches_the_command_and_removes_the_container():
    def interrupted(container):
        yield b"working", None
        raise KeyboardInterrupt

    container = ScriptedContainer(interrupted)
    with pytest.raises(KeyboardInterrupt):
        container.run(print, print)
    assert container.calls[-2:] == ["SIGINT", "remove"]


def test_a_time_out_kills_the_container():
    def endless(container):
        assert container.killed.wait(60)
        yield from ()

    container = ScriptedContainer(endless)
    assert container.run(print, print, 0.01) is None
    assert container.calls[-2:] == ["SIGKILL", "remove"]
