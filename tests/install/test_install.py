"""What `make` installs, and where it refuses to. pip is real, and its only indexes are on loopback."""

import functools
import http.server
import os
import runpy
import subprocess
import sys
import threading
import zipfile

import pytest
from packaging.requirements import Requirement

from tests.helpers.requirements import PROJECT, program

MAKE = PROJECT / "make"
platforms = runpy.run_path(str(MAKE / "platforms.py"))


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        (("3.12", "Darwin", "x86_64", "15.1"), "Intel Macs"),
        (("3.12", "Darwin", "arm64", "13.6.1"), "macOS 13.6.1"),
        (("3.15", "Linux", "x86_64", ""), "3.11 to 3.14, and this is 3.15"),
        (("3.9", "Linux", "aarch64", ""), "this is 3.9"),
    ],
)
def test_a_machine_without_wheels_is_pointed_to_the_container(machine, words):
    assert words in platforms["obstacle"](*machine) and "CONTAINER=1" in platforms["obstacle"](*machine)
    assert platforms["obstacle"]("3.14", "Darwin", "arm64", "14.0") is None


def test_make_refuses_before_it_creates_anything(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import platform\nplatform.python_version_tuple = lambda: ('3', '15')")
    command = [program("make"), f"{tmp_path}/venv/bin/python", f"VENV={tmp_path}/venv", f"PYTHON={sys.executable}"]
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(tmp_path)}
    made = subprocess.run(command, cwd=PROJECT, env=environment, capture_output=True, text=True)
    assert made.returncode and "this is 3.15" in made.stderr and not (tmp_path / "venv").exists()


@pytest.mark.parametrize(("python", "pin"), [("3.13", "==3.14.0"), ("3.14", "==3.15.1")])
def test_h5py_is_pinned_to_what_tensorflow_takes_on_each_python(python, pin):
    """`make check-constraints` proves the whole file, against the index."""
    pins = [Requirement(line) for line in (PROJECT / "constraints.txt").read_text().splitlines() if line[:4] == "h5py"]
    assert [str(p.specifier) for p in pins if not p.marker or p.marker.evaluate({"python_version": python})] == [pin]


def write_wheel(folder, version):
    folder.mkdir(parents=True)
    with zipfile.ZipFile(folder / f"torch-{version}-py3-none-any.whl", "w") as wheel:
        metadata = f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\nRequires-Dist: absent\n"
        for name, text in {"METADATA": metadata, "WHEEL": "Wheel-Version: 1.0\n", "RECORD": ""}.items():
            wheel.writestr(f"torch-{version}.dist-info/{name}", text)


@pytest.fixture
def index(tmp_path):
    write_wheel(tmp_path / "served/cpu/torch", "2.13.0+cpu")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def installer(tmp_path, monkeypatch, index):
    """The script, with pip unconfigured and PyTorch's index on loopback. The main install is only noted."""
    for name in [name for name in os.environ if name.startswith("PIP_") or name == "TORCH_INDEX"]:
        monkeypatch.delenv(name)
    settings = {"CONFIG_FILE": os.devnull, "TARGET": tmp_path / "site", "DISABLE_PIP_VERSION_CHECK": 1}
    for name, value in settings.items():
        monkeypatch.setenv(f"PIP_{name}", str(value))
    monkeypatch.chdir(PROJECT)
    monkeypatch.setattr(sys, "platform", "linux")
    install, real_run, installed = runpy.run_path(str(MAKE / "install.py"))["install"], subprocess.run, []
    install.__globals__["CPU_INDEX"] = f"{index}/cpu"

    def run(command, **options):
        if "--editable" not in command:
            return real_run(command, **options)
        installed.extend([*(path.stem for path in tmp_path.glob("site/*.dist-info")), command[-1]])
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.setattr(subprocess, "run", run)
    return lambda extras: install(extras) or installed


def test_the_cpu_build_of_pytorch_is_installed_first(installer):
    assert installer("all,dev") == ["torch-2.13.0+cpu", ".[all,dev]"]


def test_an_index_that_fails_is_named_and_the_install_goes_on(installer, index, monkeypatch, capsys):
    monkeypatch.setenv("TORCH_INDEX", f"{index}/blocked")
    assert installer("pytorch") == [".[pytorch]"] and f"{index}/blocked" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("extras", "variables", "target"),
    [("all", {"TORCH_INDEX": ""}, ".[all]"), ("all", {"PIP_FIND_LINKS": "wheels"}, ".[all]"), ("none", {}, ".")],
)
def test_pytorchs_index_is_left_alone_where_it_is_not_wanted(installer, monkeypatch, capsys, extras, variables, target):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert installer(extras) == [target] and not capsys.readouterr().err  # The server logs each request there.


@pytest.mark.parametrize(
    ("models", "extras"), [(["a.tflite"], "none"), (["a.tflite", "b.onnx"], "onnx"), (["b.onnx", "c.pt"], "all")]
)
def test_the_workflow_installs_what_its_recipes_need(tmp_path, models, extras):
    for model in models:
        (tmp_path / "models" / model).mkdir(parents=True)
        (tmp_path / "models" / model / "recipe.toml").write_text(f'model = "{model}"')
    assert subprocess.check_output([sys.executable, MAKE / "needed_extras.py"], cwd=tmp_path).decode().strip() == extras
