import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from edgetpu_pipeline.edgetpu.compiler import run as compiler_module
from edgetpu_pipeline.edgetpu.compiler.run import COMPILER_VARIABLE, find_compiler, installed_folder
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.errors import ToolError
from edgetpu_pipeline.recipe.compiler import CompilerSection
from edgetpu_pipeline.support.files import CACHE_VARIABLE
from tests.edgetpu.packages import write_package
from tests.helpers import fake_compiler


@pytest.fixture(autouse=True)
def nothing_installed(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    folders = [folder for folder in os.get_exec_path() if not Path(folder, "edgetpu_compiler").exists()]
    monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path / "path"), *folders]))


def test_the_flag_goes_before_the_environment_then_path_then_the_cache(tmp_path, monkeypatch):
    assert find_compiler(None) is None
    fake_compiler.install(installed_folder(), version="2.1.302470888")
    assert find_compiler(None).release == (2, 1)
    fake_compiler.install(tmp_path / "path", version="14.1.317412892")
    assert find_compiler(None).release == (14, 1)
    monkeypatch.setenv(COMPILER_VARIABLE, str(fake_compiler.install(tmp_path / "named", version="15.0.340273435")))
    assert find_compiler(None).release == (15, 0)
    assert find_compiler(fake_compiler.install(tmp_path / "flag").parent).release == (16, 0)


def test_a_wrong_path_is_an_error_even_with_another_compiler_at_hand(tmp_path, monkeypatch):
    fake_compiler.install(tmp_path / "path")
    with pytest.raises(ToolError, match="Correct --compiler"):
        find_compiler(tmp_path / "typo")
    monkeypatch.setenv(COMPILER_VARIABLE, str(tmp_path / "typo"))
    with pytest.raises(ToolError, match=f"Correct {COMPILER_VARIABLE}"):
        find_compiler(None)


@pytest.mark.parametrize(("mode", "message"), [(0o755, "answer to --version is hello"), (0o644, "chmod")])
def test_another_program_is_not_taken_for_the_compiler(tmp_path, mode, message):
    (tmp_path / "other").write_text("#!/bin/sh\necho hello\n")
    (tmp_path / "other").chmod(mode)
    with pytest.raises(ToolError, match=message):
        find_compiler(tmp_path / "other")


def test_a_link_and_a_space_break_the_launcher_but_not_us(tmp_path):
    launcher = write_package(tmp_path / "my tools")
    (link := tmp_path / "link").symlink_to(launcher)
    for program in (launcher, link):
        assert subprocess.run([program, "--version"], capture_output=True).returncode != 0
        assert find_compiler(program).version == "16.0.384591198"


def test_where_it_cannot_run_it_goes_to_a_container(tmp_path, monkeypatch):
    class Container:
        def run(self, arguments, folder, timeout):
            return 0, f"Edge TPU Compiler version 15.0.1\n{arguments}"

    monkeypatch.setattr(compiler_module, "runs_natively", lambda: False)
    monkeypatch.setattr(compiler_module, "containerized_compiler", lambda launcher: Container())
    assert find_compiler(write_package(tmp_path)).version == "15.0.1"


@pytest.mark.parametrize(
    ("asked", "installed", "expected"),
    [
        (None, None, 16),
        (None, "14.1.317412892", 14),
        (None, "17.0.1", 16),
        ("2.0.291256449", "16.0.1", 2),
        (14.1, None, 14),
    ],
)
def test_the_target_is_the_version_asked_for_else_the_installed_one(asked, installed, expected):
    assert Target.of(CompilerSection(version=asked), installed).compiler_version == expected


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("ending", ["time-out", signal.SIGINT, signal.SIGKILL])
def test_the_compiler_and_its_child_never_outlive_the_call(tmp_path, ending):
    program = fake_compiler.install(tmp_path / "bin", "hang")
    script = (
        "import signal, sys; from pathlib import Path\n"
        "from edgetpu_pipeline.edgetpu.compiler.run import find_compiler\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "assert find_compiler(Path(sys.argv[1])).run(['m.tflite'], Path(), float(sys.argv[2]))[0] is None"
    )
    seconds = "5" if ending == "time-out" else "600"
    with subprocess.Popen([sys.executable, "-c", script, program, seconds], stderr=subprocess.DEVNULL) as caller:
        wait_until(lambda: fake_compiler.hanging_processes(program))
        if ending != "time-out":
            caller.send_signal(ending)
    assert caller.returncode == (0 if ending == "time-out" else -ending)
    wait_until(lambda: not any(map(is_running, fake_compiler.hanging_processes(program))))
