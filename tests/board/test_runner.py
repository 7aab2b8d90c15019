"""The runner's checks of a machine and a model, and the messages that reach it."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from edgetpu_pipeline.board import survey
from edgetpu_pipeline.board.local import probe
from edgetpu_pipeline.errors import ToolError
from edgetpu_pipeline.runtime import runner, wire
from tests.board.sshd import CORAL_DOUBLE
from tests.helpers.requirements import program


def test_a_busy_coral_passes_the_preflight_only_if_it_will_be_freed():
    found = {"problem": {"kind": "busy", "cause": "In use.", "remedy": "Stop it."}, "runtime_version": 14}
    survey.check_ready(found, "the board", 14, may_be_busy=True)
    with pytest.raises(ToolError, match="In use"):
        survey.check_ready(found, "the board", 14)


def test_an_uncompiled_model_is_never_timed_as_if_on_a_coral():
    with pytest.raises(runner.CoralError, match="not compiled"):
        runner.Model([b"TFL3, and no custom operator"])


@pytest.fixture
def coral(tmp_path, monkeypatch):
    """Sets the double up for child processes, and returns the file in which it notes its calls."""

    def set_up(**settings):
        Path(tmp_path, "coral.json").write_text(json.dumps({**settings, "calls": str(tmp_path / "calls")}))
        monkeypatch.setenv("CORAL_DOUBLE", str(tmp_path / "coral.json"))
        monkeypatch.setenv("PYTHONPATH", str(CORAL_DOUBLE))
        (tmp_path / "calls").touch()
        return tmp_path / "calls"

    return set_up


@pytest.mark.parametrize("flags", [[], ["--open-coral"]])
def test_doctor_resets_a_stick_only_when_asked_to(cli, coral, flags, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
    calls, printed = coral(), cli("doctor", *flags)[1]
    assert ("reset 2-1" in calls.read_text()) == ("its delegate applies" in printed) == bool(flags)


@pytest.mark.parametrize(
    ("fault", "problem", "words"), [("old_library", "crash", "matching pair"), ("numpy_2", "numpy", "'numpy<2'")]
)
def test_a_delegate_that_loads_is_not_enough(coral, fault, problem, words):
    coral(fault=fault, devices=["pci"])
    found = probe()
    assert found.problem == problem and words in found.remedy


def test_libedgetpus_list_is_read_without_pycoral(tmp_path, monkeypatch):
    source = """
        struct device { int type; const char *path; } all[] = {{0, "/dev/apex_0"}, {1, "/sys/bus/usb/devices/2-1"}};
        void *edgetpu_list_devices(unsigned long *count) { *count = 2; return all; }
        void edgetpu_free_devices(void *devices) {}
    """
    command = [program("cc"), "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "library.so"]
    subprocess.run(command, input=source, text=True, check=True)
    monkeypatch.setattr(runner, "LIBRARY", str(tmp_path / "library.so"))
    monkeypatch.setattr(runner, "_module", lambda name: None)
    listed = [(coral["type"], coral["path"]) for coral in runner._listed_corals()]
    assert listed == [("pci", "/dev/apex_0"), ("usb", "/sys/bus/usb/devices/2-1")]


@pytest.mark.parametrize(
    ("settings", "problem", "runtime"),
    [({"runtime": 13}, None, 13), ({"pycoral": False}, None, None), ({"fault": "no_library"}, "library", 14)],
)
def test_probing_this_machine(coral, settings, problem, runtime):
    coral(**settings)
    found = probe()
    assert (found.problem, found.usable, found.runtime_version) == (problem, problem is None, runtime)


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
