"""Releases on a board, over a real sshd: switching, returning, pruning, the lock and the restart command."""

import subprocess
from contextlib import contextmanager

import pytest

from edgetpu_pipeline.board import link
from edgetpu_pipeline.board.rollout import CHUNK_BYTES, rolling_out
from edgetpu_pipeline.board.ssh import connect
from edgetpu_pipeline.errors import ToolError
from edgetpu_pipeline.recipe.board import BoardSection
from tests.board.sshd import wait_until

LOG_LIVE_MODEL = "cat edgetpu/net/current/model >> restarts"


@contextmanager
def rollout_on(target, create=True, **settings):
    section = BoardSection(**settings)
    with connect(target.address, section) as board, rolling_out(board, "net", section, create) as rollout:
        yield rollout


def put(target, content, **settings):
    with rollout_on(target, **settings) as rollout:
        rollout.begin({"model": content.encode()})
        rollout.free_the_coral()
        return rollout.activate()


def step_back(target, **settings):
    with rollout_on(target, create=False, **settings) as rollout:
        return rollout.step_back()


@pytest.fixture
def folder(sshd):
    return sshd.home / "edgetpu" / "net"


def live(folder):
    return (folder / "current" / "model").read_text()


def stored(folder):
    return sorted(path.name for path in (folder / "releases").iterdir())


def test_large_and_empty_files_arrive_with_checksums_that_sha256sum_reads(sshd, folder):
    files = {"large": bytes(range(256)) * (CHUNK_BYTES // 100), "empty": b""}
    with rollout_on(sshd) as rollout:
        rollout.begin(files)
        rollout.activate()
    assert {name: (folder / "current" / name).read_bytes() for name in files} == files
    assert subprocess.run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=folder / "current").returncode == 0


def test_rollbacks_walk_back_until_the_pruned_releases(sshd, folder):
    switches = [put(sshd, content) for content in "abcd"]
    assert (switches[-1].live, switches[-1].before, switches[-1].pruned) == ("0004", "0003", ("0001",))
    for expected in "cb":
        step_back(sshd)
        assert live(folder) == expected
    with pytest.raises(ToolError, match=r"(?s)no earlier release.*0002 stays live"):
        step_back(sshd)


def test_a_rollback_never_returns_to_a_release_that_was_rolled_back(sshd, folder):
    put(sshd, "good")
    put(sshd, "bad")
    step_back(sshd)
    put(sshd, "next")
    step_back(sshd)
    assert live(folder) == "good"


def test_a_rollback_refuses_a_damaged_release(sshd, folder):
    put(sshd, "a")
    put(sshd, "b")
    (folder / "releases/0001/model").write_text("rotten")
    with pytest.raises(ToolError, match="model of release 0001 is damaged"):
        step_back(sshd)
    assert live(folder) == "b"


def test_a_rollback_of_nothing_creates_nothing(sshd):
    with pytest.raises(ToolError, match="Nothing has been deployed"):
        step_back(sshd)
    assert not list(sshd.home.iterdir())


def test_a_folder_that_holds_someone_elses_releases_is_left_alone(sshd, folder):
    (folder / "releases/2024").mkdir(parents=True)
    with pytest.raises(ToolError, match="was not made by a deploy"):
        put(sshd, "a")
    assert stored(folder) == ["2024"]


def test_a_second_deploy_is_refused_and_disturbs_nothing(sshd, folder):
    with rollout_on(sshd) as first:
        first.begin({"model": b"first"})
        with pytest.raises(ToolError, match="Another deploy or rollback is at work"):
            put(sshd, "second")
        first.activate()
    assert live(folder) == "first"


def test_a_pulled_cable_frees_the_lock_but_an_idle_link_keeps_it(sshd, relay, folder, monkeypatch):
    monkeypatch.setattr(link, "SILENCE_SECONDS", 2)
    monkeypatch.setattr(link, "_CLOSING_SECONDS", 0.1)
    with rollout_on(relay) as stranded:
        stranded.begin({"model": b"stranded"})
        with pytest.raises(ToolError, match="Another deploy"):  # This waits for longer than the silence allowed.
            put(sshd, "early")
        relay.pull_cable()
        wait_until(lambda: not (folder / "incoming").exists())
        put(sshd, "later")
    assert live(folder) == "later"


def test_the_restart_command_sees_the_new_release_and_may_leave_a_program_running(sshd):
    restart = f"{LOG_LIVE_MODEL}; (while [ ! -e go ]; do sleep 0.05; done; echo late; touch survived) &"
    assert put(sshd, "a", restart=restart).restarted
    assert (sshd.home / "restarts").read_text() == "a"
    (sshd.home / "go").touch()
    wait_until((sshd.home / "survived").exists)


def test_a_failed_restart_brings_the_old_release_back_and_restarts_that(sshd, folder):
    put(sshd, "a")
    with pytest.raises(ToolError) as caught:
        put(sshd, "b", restart=f"{LOG_LIVE_MODEL}; grep -q a edgetpu/net/current/model || {{ echo boom; exit 7; }}")
    assert "exited with 7: boom" in caught.value.cause and caught.value.remedy.endswith("Release 0001 stays live.")
    assert (live(folder), stored(folder), (sshd.home / "restarts").read_text()) == ("a", ["0001"], "ba")


def test_a_restart_that_hangs_is_ended_and_the_state_is_told(sshd, folder):
    put(sshd, "a")
    with pytest.raises(ToolError, match=r"(?s)did not end within 2 s.*0001 stays live.*may be down"):
        put(sshd, "b", restart="sleep 600", timeout_seconds=2)
    assert live(folder) == "a"


def test_a_failed_restart_of_a_first_release_leaves_none(sshd, folder):
    with pytest.raises(ToolError, match="No release is live"):
        put(sshd, "a", restart="false")
    assert not (folder / "current").is_symlink()


def test_a_failed_restart_undoes_a_rollback_and_keeps_its_target(sshd, folder):
    put(sshd, "a")
    put(sshd, "b")
    with pytest.raises(ToolError, match="0002 stays live"):
        step_back(sshd, restart="false")
    assert (live(folder), stored(folder)) == ("b", ["0001", "0002"])


def test_a_stopped_application_is_started_again_after_ctrl_c(sshd):
    put(sshd, "a")
    with (
        pytest.raises(KeyboardInterrupt),
        rollout_on(sshd, stop="printf 0 > restarts", restart=LOG_LIVE_MODEL) as rollout,
    ):
        rollout.free_the_coral()
        raise KeyboardInterrupt
    wait_until(lambda: (sshd.home / "restarts").read_text() == "0a")


def test_moving_current_away_loses_no_release(sshd, folder):
    for content in "ab":
        put(sshd, content)
    (folder / "current").rename(folder / "moved")
    (folder / "releases" / "0000").mkdir()  # The user's own.
    assert put(sshd, "c").pruned == ()
    assert stored(folder) == ["0000", "0001", "0002", "0003"]
    step_back(sshd)
    assert live(folder) == "b"
