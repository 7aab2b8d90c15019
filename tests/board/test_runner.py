"""The runner's checks of a machine and a model, and the messages that reach it."""

import json
from pathlib import Path

import numpy as np
import pytest

from edgetpu_pipeline.board import survey
from edgetpu_pipeline.board.local import probe
from edgetpu_pipeline.errors import ToolError
from edgetpu_pipeline.runtime import runner, wire
from tests.board.sshd import CORAL_DOUBLE


def test_a_busy_coral_passes_the_preflight_only_if_it_will_be_freed():
    found = {"problem": {"kind": "busy", "cause": "In use.", "remedy": "Stop it."}, "runtime_version": 14}
    survey.check_ready(found, "the board", 14, may_be_busy=True)
    with pytest.raises(ToolError, match="In use"):
        survey.check_ready(found, "the board", 14)


def test_an_uncompiled_model_is_never_timed_as_if_on_a_coral():
    with pytest.raises(runner.CoralError, match="not compiled"):
        runner.Model([b"TFL3, and no custom operator"])


@pytest.mark.parametrize(
    ("settings", "problem", "runtime"),
    [({"runtime": 13}, None, 13), ({"pycoral": False}, None, None), ({"fault": "no_library"}, "library", 14)],
)
def test_probing_this_machine(tmp_path, monkeypatch, settings, problem, runtime):
    Path(tmp_path, "coral.json").write_text(json.dumps(settings))
    monkeypatch.setenv("CORAL_DOUBLE", str(tmp_path / "coral.json"))
    monkeypatch.setenv("PYTHONPATH", str(CORAL_DOUBLE))
    coral = probe()
    assert (coral.problem, coral.usable, coral.runtime_version) == (problem, problem is None, runtime)


def test_messages_survive_being_split_anywhere():
    message = {
        "text": "a\nb",
        "bytes": b"\n\0",
        "arrays": [[np.arange(6, dtype=np.int8).reshape(2, 3).T], [np.zeros(0)]],
    }
    stream = wire.HEARTBEAT + wire.encode(message) + wire.encode("next")
    pieces = (stream[index : index + 1] for index in range(len(stream) + 1))
    reader = wire.Reader(lambda: next(pieces))
    np.testing.assert_equal(reader.message(), message)
    assert reader.message() == "next"
    with pytest.raises(EOFError):
        reader.message()
