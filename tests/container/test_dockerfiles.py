"""The Dockerfile, and the arguments that `make image` builds with. `make image-check` really builds."""

import re
import subprocess

import pytest

from edgetpu_pipeline.container.compiler import DEFAULT_BASE_IMAGE
from edgetpu_pipeline.container.toolchain import image_context
from tests.helpers.requirements import PROJECT, program


def test_hadolint_finds_nothing():
    dockerfile = PROJECT / "Dockerfile"
    assert f"BASE_IMAGE={DEFAULT_BASE_IMAGE}" in dockerfile.read_text()
    linted = subprocess.run(
        [program("hadolint"), "--failure-threshold=style", dockerfile], capture_output=True, text=True
    )
    assert (linted.returncode, linted.stdout) == (0, "")


def test_the_context_that_a_wheel_sends_holds_all_that_is_copied():
    context = image_context()
    assert all(path.exists() for path in context.values())
    for line in re.findall(r"^COPY (.*) \S+$", (PROJECT / "Dockerfile").read_text(), re.MULTILINE):
        for source in (name for name in line.split() if "[" not in name):
            assert any(name.startswith(source) or source.startswith(name) for name in context), source


@pytest.fixture
def make_image(tmp_path):
    """Runs `make image` in a folder with only the make files, and an engine that prints what it is given."""
    for name in ("Makefile", "make"):
        (tmp_path / name).symlink_to(PROJECT / name)
    engine = tmp_path / "engine"
    engine.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\ncat compiler-archive 2>/dev/null || true\n')
    engine.chmod(0o755)

    def run(*settings):
        command = [program("make"), "-s", "image", f"ENGINE={engine}", *settings]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_the_compiler_is_left_out_unless_its_licence_is_accepted(make_image):
    made = make_image()
    assert "WITHOUT_COMPILER=yes" in made.stdout.split() and "without the compiler" in made.stderr
    assert "only with ACCEPT_COMPILER_LICENCE=yes" in make_image("COMPILER_ARCHIVE=some.tar.gz").stderr


def test_a_local_archive_is_in_the_context_only_during_the_build(make_image, tmp_path):
    (tmp_path / "my $(archive).tgz").write_text("contents")
    made = make_image("ACCEPT_COMPILER_LICENCE=yes", "COMPILER_ARCHIVE=my $(archive).tgz", "BASE_IMAGE=mine")
    assert {"ACCEPT_COMPILER_LICENCE=yes", "BASE_IMAGE=mine", "linux/amd64", "contents"} <= set(made.stdout.split())
    assert not (tmp_path / "compiler-archive").exists()


def test_no_engine_is_a_clear_error(make_image):
    assert "needs Docker or Podman" in make_image("ENGINE=no-such-engine").stderr
