"""The many causes of "Failed to load delegate", and of a slow Coral, on a made-up /dev, /proc and /sys."""

import os
from contextlib import nullcontext

import pytest

from edgetpu_pipeline.board import local, survey
from edgetpu_pipeline.commands import doctor
from edgetpu_pipeline.runtime import runner

UNFLASHED, RUNNING = runner.USB_IDS
COMPILED = b"edgetpu-custom-op"


class Machine:
    """Writes files under a made-up root. Its runner is this process, and finds a Coral that `opens` or does not."""

    def __init__(self, root):
        self.root, self.opens, self.tried, self.Interpreter = root, False, [], lambda **_: self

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

    def hold(self, process=412):
        """The kernel shows the claim to all, and the process only to some."""
        self.write("sys/bus/usb/devices/2-1/2-1:1.0")
        self.write("sys/bus/usb/drivers/usbfs")
        (self.root / "sys/bus/usb/devices/2-1/2-1:1.0/driver").symlink_to("../../../drivers/usbfs")
        if process:
            self.write(f"proc/{process}", comm="frigate")
            self.write(f"proc/{process}/fd")
            (self.root / f"proc/{process}/fd/5").symlink_to(self.root / "dev/bus/usb/002/007")

    def load_delegate(self, library, options):
        if options.get("device") != "none":
            self.tried.append(options.get("device", ""))
            if self.opens:
                return self
        raise ValueError(f"Failed to load delegate from {library}\n")

    def allocate_tensors(self):
        pass

    def call(self, method, **arguments):
        return getattr(runner.Service(), method)(**arguments)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    monkeypatch.setattr(runner, "ROOT", tmp_path)
    monkeypatch.setattr(runner, "_module", lambda name: machine if name == "tflite_runtime.interpreter" else None)
    monkeypatch.setattr(local, "Link", lambda *_: nullcontext(machine))
    return machine


def doctors_words(open_coral=True):
    return " ".join(f"{finding.detail} {finding.remedy}" for finding in doctor.coral_findings(open_coral))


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


@pytest.mark.parametrize(("process", "holder"), [(412, "frigate (process 412)"), (None, "a program of another user")])
def test_a_stick_that_another_program_has_is_never_opened(machine, process, holder):
    machine.plug_in()
    machine.hold(process)
    assert f"in use by {holder}" in doctors_words()
    with pytest.raises(runner.CoralError, match="in use by"):
        runner.LoadedModel([COMPILED], "usb")
    assert machine.tried == []


def test_a_process_may_share_its_own_stick(machine):
    machine.plug_in()
    machine.hold(os.getpid())
    machine.opens = True
    assert runner.survey(may_reset=True)["opened"]


@pytest.mark.parametrize(("device", "tried"), [("usb:0", ["usb:0"]), ("usb:1", [])])
def test_a_sticks_number_counts_in_libedgetpus_list(machine, monkeypatch, device, tried):
    machine.plug_in()
    machine.hold()
    listed = [{"type": "usb", "path": f"/sys/bus/usb/devices/{port}"} for port in ("2-2", "2-1")]
    monkeypatch.setattr(runner, "_listed_corals", lambda: listed)
    runner.survey(device, may_reset=True)
    assert machine.tried == tried


@pytest.mark.parametrize(
    ("identity", "sees_all", "usable"), [(RUNNING, False, False), (RUNNING, True, True), (UNFLASHED, False, True)]
)
def test_a_stick_is_chosen_unasked_only_if_it_is_surely_free(machine, identity, sees_all, usable):
    machine.plug_in(identity)
    machine.write("proc/2", comm="kthreadd" if sees_all else "sh")
    machine.write("proc/2/fd")
    assert local.probe().usable == usable and "--open-coral" in doctors_words(open_coral=False)
    assert machine.tried == []


@pytest.mark.parametrize(
    ("package", "interpreter", "crashes"),
    [("16.0", "2.14.0", True), ("16.0", "2.5.0.post1", False), ("16.0tf2.17.1-1", "2.17.1", False)],
)
def test_segmentation_fault_with_googles_library(machine, package, interpreter, crashes):
    status = f"Package: libedgetpu1-std\nStatus: install ok installed\nSection: misc\nVersion: {package}\n"
    machine.write("var/lib/dpkg", status=status)
    found = {**runner.survey(), "versions": {"tflite_runtime": interpreter}}
    assert bool(survey.known_mismatch(found)) == crashes


def test_no_remedy_needs_googles_apt_repository():
    assert not [remedy for remedy in runner.REMEDIES.values() if "apt-get" in remedy or "python3-pycoral" in remedy]
    assert runner.MATCHING_PAIR in runner.REMEDIES["library"]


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
