"""Hosts on which Google's way of installing the compiler does not work."""

import platform

import pytest

from edgetpu_pipeline import Recipe, build_edgetpu
from edgetpu_pipeline.errors import ToolError
from tests.edgetpu.packages import write_package


@pytest.fixture
def on_arm(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")


def test_there_is_no_compiler_for_arm(project, on_arm):
    report = build_edgetpu(project)
    assert report.passed and report.accuracy and "install-compiler" in report.compilation.remedy

    with pytest.raises(ToolError, match="x86-64") as refusal:
        build_edgetpu(Recipe.load(project, {"compiler.path": write_package(project / "copied from a PC")}))
    assert "Docker" in str(refusal.value)
