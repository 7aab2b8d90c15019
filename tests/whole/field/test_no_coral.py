"""The many causes of "Failed to load delegate", and of a slow Coral, on a made-up /dev, /proc and /sys."""

import os
from contextlib import nullcontext

import pytest

from edgetpu_pipeline.board import local, survey
from edgetpu_pipeline.commands import doctor
from edgetpu_pipeline.runtime import runner

UNFLASHED, RUNNING = runner.USB_IDS


class Machine:
    """Writes files under a made-up root. Its runner is this process, and finds a Coral that `opens` or does not."""

    def __init__(self, root):
        self.root, self.opens = root, False

    def write(self, folder, **files):
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (self.root / folder / name).write_text(f"{text}\n")

    def plug_in(self, identity=RUNNING, speed=5000, node=True):
        vendor, product = identity.split(":")
        self.write("sys/bus/usb/devices/2-1", idVendor=vendor, idProduct=product, busnum=2, devnum=7, speed=speed)
        if node:
            self.write("dev/bus/usb/002", **{"007": ""})

    def insert_card(self, driver=True, node=True):
        self.write("sys/bus/pci/devices/0000:01:00.0", vendor="0x1ac1", device="0x089a")
        if driver:
            self.write("sys/bus/pci/devices/0000:01:00.0/apex/apex_0")
            self.write("sys/class/apex/apex_0")
        if driver and node:
            self.write("dev", apex_0="")

    def load_delegate(self, library, options):
        if not self.opens:
            raise ValueError(f"Failed to load delegate from {library}\n")

    def call(self, method):
        return getattr(runner.Service(), method)()


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    monkeypatch.setattr(runner, "ROOT", tmp_path)
    monkeypatch.setattr(runner, "_module", lambda name: machine if name == "tflite_runtime.interpreter" else None)
    monkeypatch.setattr(local, "Link", lambda *_: nullcontext(machine))
    return machine


def doctors_words():
    return " ".join(f"{finding.detail} {finding.remedy}" for finding in doctor.coral_findings())


@pytest.mark.parametrize(
    ("arrange", "cause", "remedy"),
    [
        (lambda m: m.plug_in("046d:c52b"), "No Coral is attached", "Plug the Coral in"),
        (lambda m: m.plug_in(UNFLASHED), "did not load its firmware", "powered hub"),
        (lambda m: m.plug_in(UNFLASHED), f"still {UNFLASHED}", f"both of its ids, {UNFLASHED} and {RUNNING}"),
        (lambda m: m.plug_in(RUNNING), "another user's process", "Stop the program"),
        (lambda m: m.plug_in(node=False), "002/007 is missing", "-v /dev/bus/usb"),
        (lambda m: m.insert_card(driver=False), "PCI 0000:01:00.0 has no driver", "gasket"),
        (lambda m: m.insert_card(node=False), "apex_0 is missing", "--device /dev/apex_0"),
    ],
)
def test_failed_to_load_delegate(machine, arrange, cause, remedy):
    arrange(machine)
    words = doctors_words()
    assert cause in words and remedy in words


@pytest.mark.parametrize(("arrange", "group"), [(Machine.plug_in, "plugdev"), (Machine.insert_card, "apex")])
def test_failed_to_load_delegate_for_want_of_permission(machine, monkeypatch, arrange, group):
    arrange(machine)
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert "may not open" in doctors_words() and group in doctors_words()


def test_failed_to_load_delegate_while_another_program_has_it(machine):
    machine.plug_in()
    machine.write("proc/412", comm="frigate")
    machine.write("proc/412/fd")
    (machine.root / "proc/412/fd/5").symlink_to(machine.root / "dev/bus/usb/002/007")
    assert "in use by frigate (process 412)" in doctors_words()


@pytest.mark.parametrize("device", ["pci", "usb:1", ":1"])
def test_failed_to_load_delegate_for_a_wrong_choice_of_device(machine, device):
    machine.plug_in()
    assert runner.survey(device)["problem"]["cause"] == f"No Coral matches the device {device!r}."


@pytest.mark.parametrize(("speed", "link"), [(5000, "USB 3"), (480, "USB 2")])
def test_slower_than_published_on_usb_2(machine, speed, link):
    machine.plug_in(speed=speed)
    machine.opens = True
    assert ("several times slower" in doctors_words()) == (link == "USB 2")
    assert survey.device_name(runner.survey(), on_cpu=False).endswith(f"Edge TPU on {link}")


@pytest.mark.parametrize(
    ("arrange", "package", "megahertz"),
    [(Machine.plug_in, "std", 250), (Machine.plug_in, "max", 500), (Machine.insert_card, "std", 500)],
)
def test_slower_than_published_at_the_standard_clock(machine, arrange, package, megahertz):
    arrange(machine)
    machine.write("var/lib/dpkg/info", **{f"libedgetpu1-{package}:arm64.md5sums": ""})
    assert survey.clock(runner.survey()).value == megahertz


@pytest.mark.parametrize(("celsius", "codes"), [(60, []), (86, ["throttled"])])
def test_slower_than_published_when_hot(machine, celsius, codes):
    assert runner.heat() == {"edgetpu": None, "cpu": None, "throttled": False}
    machine.write("sys/class/apex/apex_0", temp=celsius * 1000, trip_point0_temp=85000)
    assert runner.heat()["edgetpu"] == celsius
    assert [notice.code for notice in survey.slowdowns(runner.survey(), [runner.heat()])] == codes
