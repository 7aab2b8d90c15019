"""A board's folder as the first release left it: two deploys, made and checked with the doubles of these tests."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from edgetpu_pipeline import Report
from tests.helpers.formats import FORMATS, assert_holds
from tests.helpers.small_project import snapshot

ARCHIVE = FORMATS / "board-1.tar.xz"


@pytest.fixture
def folder(sshd):
    (sshd.home / "edgetpu").mkdir()
    subprocess.run(["tar", "-xf", ARCHIVE, "-C", sshd.home / "edgetpu"], check=True)
    return sshd.home / "edgetpu" / "colours"


@pytest.fixture
def on_board(cli, sshd, folder, tmp_path):
    """Runs a task on the released build, all of whose files a release holds."""
    build = shutil.copytree(folder / "current", tmp_path / "build")

    def run(task, *flags):
        code, printed = cli(task, "--out", build, "--board", sshd.address, *flags)
        assert code == 0, printed
        return (folder / "current").readlink()

    return run


def test_a_rollback_returns_to_the_older_release(on_board, folder):
    before = snapshot(folder / "releases/0001")
    assert on_board("rollback") == Path("releases/0001")
    assert snapshot(folder / "current") == before


def test_a_deploy_follows_the_old_releases_and_can_be_taken_back(on_board, folder):
    before = snapshot(folder / "current")
    assert on_board("deploy", "--skip-accuracy", "--runs", 5) == Path("releases/0003")

    # An application reads these files by name, and these keys of the manifest.
    after = snapshot(folder / "current")
    assert before.keys() <= after.keys()
    assert_holds(json.loads(after["model.json"]), json.loads(before["model.json"]))

    assert on_board("rollback") == Path("releases/0002")
    assert snapshot(folder / "current") == before


def test_the_report_with_its_device_run_opens_whole(folder):
    file = folder / "current" / "report.json"
    report = Report.load(file)
    assert report.compiled and report.device.passed
    assert report.model_dump(mode="json", exclude_unset=True) == json.loads(file.read_text())
