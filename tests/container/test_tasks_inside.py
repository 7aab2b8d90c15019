"""`--container` and `make CONTAINER=1`: the containers that they ask a real podman for."""

import os
import subprocess
from pathlib import Path, PureWindowsPath

import pytest

from edgetpu_pipeline.container import engine, host, toolchain
from edgetpu_pipeline.container.mounts import inside, plan_mounts
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.support.demo import demo_recipe
from edgetpu_pipeline.tasks.program import main
from tests.container.conftest import BASE, access
from tests.helpers.requirements import PROJECT, program


@pytest.fixture
def container_for(client, user, monkeypatch):
    """Runs a command line as far as creating its container, which stands for a task that exits with 1."""
    created = []

    def only_create(client, job, on_output, on_errors):
        created.append(engine.create_container(client, job))
        on_output(b"from inside\n")
        return 1

    def run(*words):
        monkeypatch.setattr("sys.argv", ["edgetpu-pipeline", *map(str, words), "--container"])
        with pytest.raises(SystemExit) as ending:
            main()
        assert ending.value.code == 1
        return created[-1]

    monkeypatch.setenv(toolchain.IMAGE_VARIABLE, BASE)
    monkeypatch.setattr(engine, "run_container", only_create)
    yield run
    for container in created:
        container.remove()


def check_a_build(container, user, recipe):
    for path in (recipe / "recipe.toml", user / "weights/v1/net.tflite", user / "sets/coco/labels", user / "home/.ssh"):
        assert access(container, path) == "ro", path
    assert access(container, user / "results/net") == "rw"
    assert (user / "results/net").is_dir()
    assert container.attrs["Config"]["User"] == f"{os.getuid()}:{os.getgid()}"
    assert "SSH_AUTH_SOCK=/run/ssh-agent.sock" in container.attrs["Config"]["Env"]
    assert {m["Destination"]: m["Source"] for m in container.attrs["Mounts"]}[host.AGENT_SOCKET] == str(user / "agent")


def test_a_build_sees_its_inputs_read_only_and_keeps_its_flags(container_for, user, recipe, capfd):
    container = container_for(
        "build-edgetpu", "--recipe", recipe, "--out", "../results/net", "--bgr", "--for", "frigate"
    )
    check_a_build(container, user, recipe)
    assert container.attrs["Config"]["WorkingDir"] == str(user / "work")
    assert container.attrs["Config"]["Cmd"] == [
        *("edgetpu-pipeline", "build-edgetpu", f"--recipe={recipe}"),
        *("--bgr", "--out=../results/net", "--for=frigate"),
    ]
    assert capfd.readouterr().out == "from inside\n"


def test_the_demo_is_the_hosts_own(container_for):
    container = container_for("build-edgetpu")
    assert container.attrs["Config"]["Cmd"][-1] == f"--recipe={demo_recipe()}"
    assert access(container, Recipe.load(demo_recipe()).data.calibration) == "ro"


def test_only_an_update_may_write_beside_the_recipes(container_for, user, recipe):
    assert access(container_for("regress", "--folder", recipe.parent), recipe) == "ro"
    container = container_for("regress", "--folder", recipe.parent, "--update-baseline")
    assert (access(container, recipe), access(container, user / "weights/v1")) == ("rw", "ro")


def test_the_hosts_coral_and_its_library_are_passed_through(container_for, user, monkeypatch):
    (user / "root/dev/bus/usb").mkdir(parents=True)
    (user / "root/usr/lib/x86_64-linux-gnu").mkdir(parents=True)
    (user / "root/usr/lib/x86_64-linux-gnu/libedgetpu.so.1").touch()
    monkeypatch.setattr(host, "ROOT", user / "root")
    container = container_for("benchmark")
    assert access(container, Path("/dev/bus/usb/002/003")) == "rw"
    assert access(container, Path("/usr/lib/libedgetpu.so.1")) == "ro"
    assert host.coral_access(rootless=False)[1]["device_cgroup_rules"] == ["c 189:* rmw"]


def test_make_gives_a_container_the_same(client, podman_socket, user, recipe):
    only_create = user / "engine"
    podman = f"{program('podman')} --url {podman_socket}"
    only_create.write_text(f'#!/bin/sh\n[ "$1" != run ] || {{ shift; set -- create "$@"; }}\nexec {podman} "$@"\n')
    only_create.chmod(0o755)
    settings = [f"ENGINE={only_create}", f"IMAGE={BASE}", f"RECIPE={recipe}", f"ARGS=--out {user}/results/net"]
    made = subprocess.run(
        [program("make"), "-s", "CONTAINER=1", *settings], cwd=PROJECT, capture_output=True, text=True
    )
    assert made.returncode == 0, made.stderr
    container = client.containers.get(made.stdout.strip())
    try:
        check_a_build(container, user, recipe)
        assert access(container, PROJECT) == "rw"
        assert container.attrs["Config"]["Cmd"][:3] == ["edgetpu-pipeline", "build-edgetpu", f"--recipe={recipe}"]
    finally:
        container.remove()


def test_inputs_stay_read_only_in_a_writable_folder_and_links_are_followed(tmp_path):
    for folder in ("work/data", "store/photos"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "store/photos/a.jpg").touch()
    (tmp_path / "work/data/a.jpg").symlink_to(tmp_path / "store/photos/a.jpg")
    mounts = plan_mounts([tmp_path / "work/data", tmp_path / "absent"], [tmp_path / "work"])
    assert {Path(mount.target).relative_to(tmp_path).as_posix(): mount.writable for mount in mounts} == {
        "store/photos": False,
        "work": True,
        "work/data": False,
    }


def test_the_images_own_folders_are_never_hidden():
    assert [mount.target for mount in plan_mounts([Path("/etc/passwd"), Path("/usr")], [])] == ["/etc/passwd"]


def test_windows_paths_get_a_place_inside():
    assert inside(PureWindowsPath(r"C:\Users\me\data")) == "/c/Users/me/data"
    assert inside(PureWindowsPath(r"\\nas\share\data")) == "/nas/share/data"
