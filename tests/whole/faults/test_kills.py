import itertools
import signal
import tempfile
from pathlib import Path

import pytest

from edgetpu_pipeline import InputError, ToolError
from edgetpu_pipeline.stages import publish as outputs
from edgetpu_pipeline.support import cache
from edgetpu_pipeline.support.cache import StageCache
from edgetpu_pipeline.support.files import atomic_path, write_atomically
from edgetpu_pipeline.support.isolation import isolated
from edgetpu_pipeline.support.scratch import locked, scratch_folder
from tests.whole.faults.mishaps import FORK, OUT, build, build_while, die, exit_code_of, whole_build_in


@pytest.fixture
def two_builds(project):
    """Two reports with other names, each with its files' contents."""
    reports = [build(name=name, **{"output.folder": name}) for name in ("first", "second")]
    return [(r, {file.name: Path(r.name, file.name).read_bytes() for file in r.files}) for r in reports]


def test_a_kill_at_any_step_of_publishing_leaves_one_whole_build(two_builds, monkeypatch):
    def publish_and_die(steps):
        countdown = itertools.count(steps, -1)
        for name in ("write_bytes", "rename", "replace", "unlink", "rmdir"):
            real = getattr(Path, name)
            monkeypatch.setattr(Path, name, lambda *a, real=real, **k: real(*a, **k) if next(countdown) else die())
        outputs.write_build(*two_builds[1], OUT)

    found = []
    for steps in itertools.count(1):
        outputs.write_build(*two_builds[0], OUT)
        assert whole_build_in(OUT).name == "first"  # What the last kill left is gone.
        if exit_code_of(lambda steps=steps: publish_and_die(steps)) == 0:
            break
        report = outputs.previous_report(OUT)
        assert {file.name for file in OUT.glob("*.tflite")} == {f"{report.name}_quant.tflite"}
        found.append(report.name)
    assert found == sorted(found) and set(found) == {"first", "second"}


def test_a_build_waits_its_turn_to_publish(two_builds):
    outputs.write_build(*two_builds[0], OUT)
    with locked(OUT):
        other = FORK.Process(target=outputs.write_build, args=(*two_builds[1], OUT))
        other.start()
        other.join(0.3)
        assert other.is_alive() and not (OUT / "second_quant.tflite").exists()
    other.join()
    assert whole_build_in(OUT).name == "second"


def test_a_boards_figures_are_not_saved_over_a_newer_build(two_builds):
    outputs.write_build(*two_builds[1], OUT)
    with pytest.raises(InputError, match="Another build"):
        outputs.save_report(two_builds[0][0], OUT)
    assert whole_build_in(OUT).name == "second"


def test_a_build_that_was_set_aside_does_not_outlive_the_next_good_one(two_builds):
    outputs.write_build(*two_builds[0], OUT / outputs.FAILED_FOLDER)
    outputs.write_build(*two_builds[1], OUT)
    assert whole_build_in(OUT).name == "second"


def test_the_next_build_clears_away_a_killed_ones_temporary_files(project):
    assert exit_code_of(lambda: build_while("Listing the samples", die)) == -signal.SIGKILL
    assert list(Path(tempfile.gettempdir()).iterdir())
    build()
    assert not list(Path(tempfile.gettempdir()).iterdir())


def test_a_scratch_folder_in_use_is_left_alone(tmp_path):
    with scratch_folder(tmp_path) as first, scratch_folder(tmp_path) as second:
        assert first.is_dir() and first != second


def test_a_killed_write_is_cleared_away_by_the_next(tmp_path):
    def write_and_die():
        with atomic_path(tmp_path / "file") as partial:
            partial.write_text("half")
            die()

    exit_code_of(write_and_die)
    assert not (tmp_path / "file").exists()
    write_atomically(tmp_path / "other", "whole")
    assert [path.name for path in tmp_path.iterdir()] == ["other"]


def litter_and_die():
    tempfile.mkdtemp()
    die()


def fill_the_disk():
    raise OSError(28, "No space left on device")


@pytest.mark.parametrize("mishap", [litter_and_die, fill_the_disk])
def test_a_result_that_got_round_a_mishap_is_not_kept(project, mishap):
    def fall_back():
        with pytest.raises(ToolError):
            isolated("The first rung", mishap)
        return "second best"

    assert StageCache().get("stage", "key", fall_back) == "second best"
    assert not list(Path(tempfile.gettempdir()).iterdir())
    assert StageCache().get("stage", "key", lambda: "best") == "best"


def test_old_logs_are_dropped(project, monkeypatch):
    monkeypatch.setattr(cache, "MAX_LOGS", 2)
    logs = [cache.new_log(name) for name in "abcd"]
    assert len(list(logs[0].parent.iterdir())) == 2
