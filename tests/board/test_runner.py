"""The runner's view of a machine, on a made-up /dev, /proc and /sys, and the link's way with a runner that fails."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from edgetpu_pipeline.board import survey
from edgetpu_pipeline.board.local import probe
from edgetpu_pipeline.board.portable import runner, wire
from edgetpu_pipeline.errors import ToolError
from tests.board.sshd import CORAL_DOUBLE


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Writes files under a made-up root."""
    monkeypatch.setattr(runner, "ROOT", tmp_path)

    def write(folder, **files):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (tmp_path / folder / name).write_text(f"{text}\n")

    return write


def plug_in(machine, speed=5000, identity="1a6e:089a"):
    vendor, product = identity.split(":")
    machine("sys/bus/usb/devices/2-1", idVendor=vendor, idProduct=product, busnum=2, devnum=7, speed=speed)
    machine("dev/bus/usb/002", **{"007": ""})


def test_no_coral_and_the_wrong_choice_of_one_are_told(machine):
    plug_in(machine, identity="046d:c52b")
    assert runner._why_no_delegate("").cause == "No Coral is attached."
    plug_in(machine)
    assert [runner._why_no_delegate(device).kind for device in ("pci", "usb:1", ":1")] == ["device"] * 3


def test_a_coral_that_may_not_be_opened_is_told(machine, monkeypatch):
    machine("dev", apex_0="")
    monkeypatch.setattr(os, "access", lambda *_: False)
    error = runner._why_no_delegate("pci:0")
    assert error.kind == "permission" and "apex" in error.remedy


def test_the_process_that_holds_a_coral_is_named(machine, tmp_path):
    plug_in(machine, identity="18d1:9302")
    assert "another user's process" in runner._why_no_delegate("usb").cause
    machine("proc/412/fd")
    machine("proc/412", comm="frigate")
    (tmp_path / "proc/412/fd/5").symlink_to(tmp_path / "dev/bus/usb/002/007")
    error = runner._why_no_delegate("usb")
    assert error.kind == "busy" and "in use by frigate (process 412)" in error.cause


@pytest.mark.parametrize(
    ("speed", "celsius", "codes"), [(5000, 60, []), (480, 60, ["usb_2"]), (5000, 86, ["throttled"])]
)
def test_usb_2_and_throttling_are_noticed(machine, speed, celsius, codes):
    plug_in(machine, speed)
    machine("sys/class/apex/apex_0", temp=celsius * 1000, trip_point0_temp=85000)
    found = {"machine": "Pi", "corals": runner.attached_corals()}
    assert runner.heat()["edgetpu"] == celsius
    assert [notice.code for notice in survey.slowdowns(found, [runner.heat()])] == codes
    assert survey.device_name(found, on_cpu=False) == f"Pi, Edge TPU on USB {2 if speed == 480 else 3}"


def test_a_machine_without_sensors_reports_none(machine):
    assert runner.heat() == {"edgetpu": None, "cpu": None, "throttled": False}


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
