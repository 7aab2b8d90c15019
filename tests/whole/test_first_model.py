"""Runs the tutorial's commands as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from edgetpu_pipeline import Report
from tests.helpers.requirements import PROJECT

PAGE = (PROJECT / "docs/first-model.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


@pytest.mark.slow
def test_the_tutorial_takes_a_pytorch_and_a_keras_model_to_a_report(tmp_path):
    for name in ("examples", "representative_data"):
        (tmp_path / name).symlink_to(PROJECT / name)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run(*command):
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    reports = {}
    for block in blocks("sh")[1:]:  # The first sets up the environment that this test runs in.
        run("sh", "-ec", block)
        if "build-edgetpu" in block:
            report = Report.load(tmp_path / "build/clothes")
            reports[report.source_format] = report

    assert sorted(reports) == ["keras", "pt2"]
    assert all(report.accuracy.metrics[0].built.value > 60 for report in reports.values())
    assert run(sys.executable, "-c", *blocks("python")) == "class 1\n"
