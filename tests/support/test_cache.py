import itertools

import pytest

from edgetpu_pipeline.support import cache
from edgetpu_pipeline.support.cache import StageCache
from edgetpu_pipeline.support.files import CACHE_VARIABLE


@pytest.fixture
def count(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path))
    return itertools.count().__next__


def test_a_stage_runs_once_for_each_key(count):
    assert [StageCache().get("stage", key, count) for key in "aaba"] == [0, 0, 1, 0]
    assert StageCache(reuse=False).get("stage", "a", count) == 2


@pytest.mark.parametrize("changed", ["code_digest", "tool_versions"])
def test_new_code_or_tools_run_it_again(count, monkeypatch, changed):
    StageCache().get("stage", "a", count)
    monkeypatch.setattr(cache, changed, lambda: "newer")
    assert StageCache().get("stage", "a", count) == 1


def test_a_damaged_entry_is_computed_again(count, tmp_path):
    StageCache().get("stage", "a", count)
    (entry,) = (tmp_path / "stages").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert StageCache().get("stage", "a", count) == 1


def test_a_cache_that_cannot_be_written_only_costs_time(count, tmp_path):
    (tmp_path / "stages").touch()
    assert [StageCache().get("stage", "a", count) for _ in range(2)] == [0, 1]


def test_the_cache_stays_within_its_size(count, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 2500)
    for key in "abcd":
        StageCache().get("stage", key, lambda: bytes(1000))
    assert len(list((tmp_path / "stages").iterdir())) == 2
