"""Runs and times a model on a Coral, and says why when it cannot. One file; it needs Python 3.7 and NumPy 1.16.

python3 runner.py                                   what this machine has
python3 runner.py MODEL.tflite... [--device usb:0]  the latency of a model, or of its segments
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import importlib
import json
import os
import platform
import re
import sys
import time
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence

import numpy as np

CPU = "cpu"
ROOT = Path("/")  # Where dev, proc and sys are.
LIBRARY = {"Darwin": "libedgetpu.1.dylib", "Windows": "edgetpu.dll"}.get(platform.system(), "libedgetpu.so.1")
USB_IDS = ("1a6e:089a", "18d1:9302")  # Before and after the stick has loaded its firmware.
PCI_ID = "0x1ac1:0x089a"
# Google's apt repository is gone, and its last library crashes every current interpreter.
MATCHING_PAIR = (
    "libedgetpu1-std 16.0tf2.19.1 from https://github.com/feranick/libedgetpu/releases, with "
    "`pip install ai-edge-litert==2.2.0` and no tflite-runtime or pycoral"
)
REMEDIES = {
    "interpreter": f"Install {MATCHING_PAIR}. docs/board.md has the steps.",
    "library": f"Install {MATCHING_PAIR}. docs/board.md has the steps.",
    "numpy": f"Install 'numpy<2' to keep this interpreter. Or install {MATCHING_PAIR}.",
    "pipeline": "Install pycoral 2.0 as docs/board.md says, never the one on PyPI. Or build without --segments.",
    "device": "Plug the Coral in, and check --device. A virtual machine has to be given the device.",
    "driver": "Install gasket-dkms from https://github.com/feranick/gasket-driver/releases, and run "
    "`sudo modprobe apex`. Under Secure Boot, sign it.",
    "container": "Pass it in: --device /dev/apex_0, or for USB -v /dev/bus/usb:/dev/bus/usb "
    "--device-cgroup-rule 'c 189:* rmw', since a stick gets a new node once it has loaded its firmware.",
    "firmware": "Use a powered hub or another cable: it draws up to 900 mA. A virtual machine or a container needs "
    f"both of its ids, {' and '.join(USB_IDS)}.",
    "permission": "Add the user to the group plugdev (USB) or apex (PCIe), log in again, and replug a USB Coral.",
    "busy": "Stop the program that is using it. A deploy can do that for you: give --stop and --restart.",
    "version": f"Install libedgetpu and the interpreter from one release. On a Dev Board, flash the last Mendel. "
    f"Elsewhere, install {MATCHING_PAIR}.",
    "runtime": "Upgrade libedgetpu (on a Dev Board, flash the last Mendel), or build with --min-runtime-version.",
    "model": "Build the model again, and deploy the files as they were written.",
    "folder": "Give the folder that the build wrote, with all of its files, and use the coral_model.py in it.",
    "uncompiled": "Build it where edgetpu_compiler is installed, or compile it elsewhere and take the result back with "
    '`edgetpu-pipeline adopt`. To run on the CPU meanwhile, choose the device "cpu".',
    "inference": "Check the cable and the power supply: a USB Coral draws up to 900 mA. See also dmesg.",
}
_LOAD_FAILURES = {
    "requires runtime version": "runtime",
    "custom op handler": "version",
    "Didn't find": "version",
    "builtin_code out of range": "version",
}


class CoralError(Exception):
    """`kind` is a key of REMEDIES."""

    def __init__(self, kind: str, cause: str) -> None:
        self.kind, self.cause, self.remedy = kind, cause, REMEDIES[kind]
        super().__init__(f"{cause} {self.remedy}")


# What the machine has


def _module(name: str) -> Any:
    """None also for a pycoral that was built for another Python, and for PyPI's unrelated one."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def _tflite() -> Any:
    packages = ("tflite_runtime", "ai_edge_litert", "tensorflow.lite.python")
    module = next(filter(None, (_module(f"{package}.interpreter") for package in packages)), None)
    if module is None:
        raise CoralError("interpreter", f"{sys.executable} has no TFLite interpreter.")
    return module


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip("\0\n ")
    except OSError:
        return ""


def _number(path: Path) -> float | None:
    with contextlib.suppress(ValueError):
        return float(_read(path))
    return None


def attached_corals() -> list[dict[str, Any]]:
    """The Corals that Linux sees, whether or not they can be opened. A container shares /sys, but not /dev."""
    cards = sorted({path.name for pattern in ("dev/apex_*", "sys/class/apex/*") for path in ROOT.glob(pattern)})
    corals: list[dict[str, Any]] = [{"type": "pci", "node": str(ROOT / "dev" / name)} for name in cards]
    for usb in sorted(ROOT.glob("sys/bus/usb/devices/*")):
        usb_id = f"{_read(usb / 'idVendor')}:{_read(usb / 'idProduct')}"
        if usb_id in USB_IDS:
            node = ROOT / "dev/bus/usb" / _read(usb / "busnum").zfill(3) / _read(usb / "devnum").zfill(3)
            stick = {"type": "usb", "node": str(node), "port": usb.name, "id": usb_id}
            corals.append({**stick, "mbit_per_second": _number(usb / "speed")})
    return corals


def _card_without_driver() -> str | None:
    for pci in sorted(ROOT.glob("sys/bus/pci/devices/*")):
        if f"{_read(pci / 'vendor')}:{_read(pci / 'device')}" == PCI_ID and not (pci / "apex").exists():
            return pci.name
    return None


class _ListedDevice(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("path", ctypes.c_char_p))


def _listed_corals() -> list[dict[str, Any]] | None:
    """libedgetpu's own list, which a device's number counts in. Making it opens nothing. None if it cannot be had."""
    with contextlib.suppress(AttributeError):
        return _module("pycoral.utils.edgetpu").list_edge_tpus()
    with contextlib.suppress(OSError, AttributeError):
        library, count = ctypes.CDLL(LIBRARY), ctypes.c_size_t()
        library.edgetpu_list_devices.restype = ctypes.POINTER(_ListedDevice)
        devices = library.edgetpu_list_devices(ctypes.byref(count))
        listed = [{"type": "usb" if one.type else "pci", "path": one.path.decode()} for one in devices[: count.value]]
        library.edgetpu_free_devices(devices)
        return listed
    return None


def _matching(device: str, corals: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The first is the one that libedgetpu opens. Without a number, it prefers a card."""
    kind, _, index = device.partition(":")
    corals = [coral for coral in corals if kind in ("", coral["type"])]
    return corals[int(index) : int(index) + 1] if index.isdigit() else sorted(corals, key=lambda coral: coral["type"])


def _chosen_corals(device: str) -> list[dict[str, Any]]:
    attached = attached_corals()
    by_name = {coral.get("port") or Path(coral["node"]).name: coral for coral in attached}
    names = [Path(coral["path"]).name for coral in _matching(device, _listed_corals() or [])]
    return [by_name[name] for name in names if name in by_name] or _matching(device, attached)


def _sticks_at_risk(device: str) -> list[dict[str, Any]] | None:
    """The sticks that opening `device` could reset, as far as Linux shows them. None if it resets none."""
    listed, sticks = _listed_corals(), _matching("usb", attached_corals())
    target = _matching(device, attached_corals() if listed is None else listed)[:1]
    if not target or target[0]["type"] != "usb":
        return None
    return sticks if listed is None else [stick for stick in sticks if stick["port"] == Path(target[0]["path"]).name]


def _holder(coral: dict[str, Any]) -> str | None:
    """The other program that has it open. libedgetpu shares a Coral within one process."""
    for descriptors in ROOT.glob("proc/[0-9]*/fd"):
        with contextlib.suppress(OSError):
            if any(os.path.realpath(descriptor) == coral["node"] for descriptor in descriptors.iterdir()):
                name, number = _read(descriptors.parent / "comm"), int(descriptors.parent.name)
                return None if number == os.getpid() else f"{name} (process {number})"
    # Root's processes are hidden from other users, and the host's from a container. But all can see that a program
    # has claimed a stick, since the kernel then binds its interface to usbfs.
    drivers = ROOT.glob(f"sys/bus/usb/devices/{coral['port']}/*/driver") if "port" in coral else ()
    if any(Path(os.path.realpath(driver)).name == "usbfs" for driver in drivers):
        return "a program of another user, or in another container"
    return None


def _sees_every_process() -> bool:
    """Process 2 is the kernel's, so only root on the host itself can look into it."""
    return _read(ROOT / "proc/2/comm") == "kthreadd" and os.access(ROOT / "proc/2/fd", os.R_OK)


def _why_no_delegate(device: str) -> CoralError:
    """libedgetpu has one text for all of its failures, so the machine is asked instead."""
    corals = _chosen_corals(device)
    if corals:
        return _why_it_does_not_open(next((coral for coral in corals if _may_open(coral["node"])), corals[0]))
    card = None if device.startswith("usb") else _card_without_driver()
    if card:
        return CoralError("driver", f"The Coral card at PCI {card} has no driver, so there is no /dev/apex node.")
    return CoralError("device", f"No Coral matches the device {device!r}." if device else "No Coral is attached.")


def _may_open(node: str) -> bool:
    return os.access(node, os.R_OK | os.W_OK)


def _obstacle(coral: dict[str, Any]) -> CoralError | None:
    """What can be told without opening it."""
    node = coral["node"]
    if not Path(node).exists():
        return CoralError("container", f"The kernel sees a Coral, but {node} is missing, as it is in a container.")
    if not _may_open(node):
        return CoralError("permission", f"This user may not open the Coral at {node}.")
    holder = _holder(coral)
    return CoralError("busy", f"The Coral at {node} is in use by {holder}.") if holder else None


def _why_it_does_not_open(coral: dict[str, Any]) -> CoralError:
    where = f"The Coral at {coral['node']}"
    if coral.get("id") == USB_IDS[0]:
        guess = CoralError("firmware", f"{where} did not load its firmware: it is still {USB_IDS[0]}.")
    else:
        guess = CoralError("busy", f"{where} does not open; most likely another user's process holds it.")
    return _obstacle(coral) or guess


def _load_delegate(device: str) -> Any:
    """None if libedgetpu loads, and opens no Coral."""
    pycoral = _module("pycoral.utils.edgetpu")
    options = {"device": device} if device else {}
    try:
        return pycoral.load_edgetpu_delegate(options) if pycoral else _tflite().load_delegate(LIBRARY, options)
    except OSError as error:
        raise CoralError("library", f"The Edge TPU library does not load: {error}.") from error
    except ValueError:
        return None


def _check_without_opening(device: str) -> None:
    _load_delegate("none")  # No Coral has this name.
    for obstacle in filter(None, map(_obstacle, _sticks_at_risk(device) or ())):
        raise obstacle


def _delegate(device: str) -> Any:
    """libedgetpu resets a stick whenever it opens one, which crashes the program that is using it."""
    _check_without_opening(device)
    delegate = _load_delegate(device)
    if delegate is None:
        raise _why_no_delegate(device)
    return delegate


def _runtime_version() -> int | None:
    label = ""
    with contextlib.suppress(OSError, AttributeError):
        label = _module("pycoral.utils.edgetpu").get_runtime_version()
    if not label:
        with contextlib.suppress(OSError, AttributeError):
            label = ctypes.CFUNCTYPE(ctypes.c_char_p)(("edgetpu_version", ctypes.CDLL(LIBRARY)))().decode()
    match = re.search(r"RuntimeVersion\((\d+)\)", label)
    return int(match[1]) if match else None


def _usb_megahertz() -> int | None:
    """A stick's clock is set by which of Debian's two packages is installed. A card always runs at 500 MHz."""
    for package, megahertz in (("libedgetpu1-std", 250), ("libedgetpu1-max", 500)):
        if any(ROOT.glob(f"var/lib/dpkg/info/{package}*.md5sums")):
            return megahertz
    return None


def _machine() -> str:
    processor = re.search(r"^model name\s*: (.+)", _read(ROOT / "proc/cpuinfo"), re.MULTILINE)
    return _read(ROOT / "proc/device-tree/model") or (processor[1] if processor else platform.machine())


def _library_package() -> str | None:
    """The version of Debian's package: 16.0 for Google's last, and 16.0tf2.19.1-1 or the like for a later build."""
    installed = r"^Package: libedgetpu1-(?:std|max)\nStatus: install ok installed\n(?:.+\n)*?Version: (.+)"
    match = re.search(installed, _read(ROOT / "var/lib/dpkg/status"), re.MULTILINE)
    return match[1] if match else None


def _try_out(device: str, may_reset: bool, model: bytes | None) -> bool:
    """Whether a Coral was opened."""
    _tflite()
    if model:
        _loaded(model, None)
    if device == CPU:
        return False
    if not may_reset and _sticks_at_risk(device) is not None:
        _check_without_opening(device)
        return False
    delegate = _delegate(device)
    if model:  # A library from another release gives a delegate, and crashes only when that is applied.
        _loaded(model, [delegate])
    return True


def survey(device: str = "", may_reset: bool = False, model: bytes | None = None) -> dict[str, Any]:
    """Versions, devices, and the problem that keeps a model from running on `device`, if there is one.

    A USB Coral is opened only if `may_reset`. `model` is any small one, to try the interpreter and the delegate on.
    """
    problem, opened, first = None, False, device.split(",")[0]
    try:
        opened = _try_out(first, may_reset, model)
    except CoralError as error:
        problem = {"kind": error.kind, "cause": error.cause, "remedy": error.remedy}
    names = [name for name in ("numpy", "pycoral", "tflite_runtime", "ai_edge_litert") if name in sys.modules]
    versions = {name: str(getattr(sys.modules[name], "__version__", "unknown")) for name in names}
    in_service = any(stick["id"] == USB_IDS[1] for stick in _sticks_at_risk(first) or ())
    return {
        "machine": _machine(),
        "versions": {"python": platform.python_version(), **versions},
        "paths": {name: getattr(sys.modules[name], "__file__", None) for name in names},
        "runtime_version": _runtime_version(),
        "corals": [] if device == CPU else _chosen_corals(device if "," not in device else ""),
        "usb_megahertz": _usb_megahertz(),
        "library_package": _library_package(),
        "opened": opened,
        "may_be_in_use": in_service and not opened and not _sees_every_process(),
        "problem": problem,
    }


def heat() -> dict[str, Any]:
    """Degrees Celsius, each None where the machine does not tell. USB Corals never do."""

    def celsius(path: Path) -> float | None:
        thousandths = _number(path)
        return None if thousandths is None else thousandths / 1000

    chips = [(celsius(chip / "temp"), celsius(chip / "trip_point0_temp")) for chip in ROOT.glob("sys/class/apex/*")]
    return {
        "edgetpu": max((now for now, _ in chips if now is not None), default=None),
        "cpu": celsius(ROOT / "sys/class/thermal/thermal_zone0/temp"),
        "throttled": any(now and limit and now >= limit for now, limit in chips),
    }


# Running a model


def _interpreter(model: str | bytes, device: str) -> Any:
    content = model if isinstance(model, bytes) else Path(model).read_bytes()
    if device != CPU and b"edgetpu-custom-op" not in content:
        raise CoralError("model", "The model is not compiled for the Edge TPU: it would run on the CPU, unannounced.")
    return _loaded(content, None if device == CPU else [_delegate(device)])


def _loaded(content: bytes, delegates: list[Any] | None) -> Any:
    try:
        return _allocated(content, delegates)
    except (ValueError, RuntimeError) as error:
        kind = next((kind for text, kind in _LOAD_FAILURES.items() if text in str(error)), "model")
        raise CoralError(kind, f"The model does not load: {' '.join(str(error).split())}") from error


def _constructed(content: bytes, **options: Any) -> Any:
    try:
        return _tflite().Interpreter(model_content=content, **options)
    except SystemError as error:  # As from PyPI's last tflite-runtime, 2.14.
        cause = f"{_tflite().__name__} was built for NumPy 1, and cannot run with NumPy {np.__version__}."
        raise CoralError("numpy", cause) from error


def _allocated(content: bytes, delegates: list[Any] | None, **options: Any) -> Any:
    interpreter = _constructed(content, experimental_delegates=delegates, **options)
    try:
        interpreter.allocate_tensors()
    except RuntimeError:
        resolvers = getattr(_tflite(), "OpResolverType", None)
        if delegates or options or resolvers is None:
            raise
        # XNNPACK refuses some valid models outright, such as those with extreme ratios of scales.
        return _allocated(content, None, experimental_op_resolver_type=resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    return interpreter


def tensor_names(model: bytes) -> list[list[str]]:
    """What the interpreter calls an uncompiled model's inputs, and its outputs."""
    interpreter = _constructed(model)
    ends = (interpreter.get_input_details(), interpreter.get_output_details())
    return [[tensor["name"] for tensor in details] for details in ends]


def _devices_for(segments: int, device: str) -> Iterator[str]:
    """Take each only once the one before is open: a stick moves in libedgetpu's list as it loads its firmware."""
    devices, before = device.split(","), _listed_corals() if segments > 1 else None
    if segments > 1 and device in ("", "usb", "pci"):
        devices = [f"{device}:{index}" for index in range(segments)]
    if len(devices) != segments:
        raise CoralError("device", f"The model needs {segments} Coral(s), and the device choice is {device!r}.")
    if not before:
        yield from devices
        return
    paths: list[str] = []
    for choice in devices:
        free = [coral["path"] for coral in _matching(choice, before) if coral["path"] not in paths]
        if not free:
            raise CoralError("device", f"Each of {segments} segments needs a Coral, and none is left for {choice!r}.")
        paths.append(free[0])
    for path in paths:
        now = [coral["path"] for coral in _listed_corals() or ()]
        if path not in now:
            raise CoralError("device", f"The Coral at {path} is gone.")
        yield f":{now.index(path)}"


def _pipeline(interpreters: list[Any]) -> Any:
    module = _module("pycoral.pipeline.pipelined_model_runner")
    if module is None or _module("pycoral").__version__.startswith("1."):
        raise CoralError("pipeline", "A model in segments needs pycoral 2.0.")
    if any(np.dtype(tensor["dtype"]).itemsize > 1 for tensor in interpreters[-1].get_output_details()):
        raise CoralError("model", "The last segment has outputs wider than 8 bits, which pycoral cannot return.")
    return module.PipelinedModelRunner(interpreters)


def _in_order(details: list[Any], names: Sequence[str]) -> list[Any]:
    """The compiler keeps the tensors' names, but need not keep their order."""
    by_name = {tensor["name"]: tensor for tensor in details}
    return [by_name[name] for name in names] if sorted(by_name) == sorted(names) else details


class LoadedModel:
    """A model, or the segments of one, on `device`: "" (any Coral), ":N", "usb", "usb:N", "pci", "pci:N" or "cpu".

    Segments take one Coral each: the first ones found, or a list such as "usb:0,pci:0".
    """

    def __init__(
        self, files: Sequence[str | bytes], device: str = "", inputs: Sequence[str] = (), outputs: Sequence[str] = ()
    ) -> None:
        devices = _devices_for(len(files), device)
        interpreters = [_interpreter(file, chosen) for file, chosen in zip(files, devices)]
        self._interpreter = interpreters[0]
        self._pipeline = _pipeline(interpreters) if len(interpreters) > 1 else None
        self.inputs = _in_order(interpreters[0].get_input_details(), inputs)
        self.outputs = _in_order(interpreters[-1].get_output_details(), outputs)

    def __call__(self, feed: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Arrays go in and come out by position, in the tensors' own types."""
        if self._pipeline:
            by_name = _guarded(self._fed(feed))
            return [by_name[tensor["name"]].reshape(tensor["shape"]) for tensor in self.outputs]
        self._interpreter.reset_all_variables()
        _guarded(self._fed(feed))
        return [self._interpreter.get_tensor(tensor["index"]) for tensor in self.outputs]

    def time(self, runs: int = 200, seconds: float = 20) -> dict[str, float]:
        """Milliseconds of inference alone. The first one also sends the weights to the chip, so it is kept apart."""
        random = np.random.RandomState(12345)
        # Wider integers may be indices, for which only small values are safe.
        highs = [256 if np.dtype(tensor["dtype"]).itemsize == 1 else 2 for tensor in self.inputs]
        infer = self._fed(
            [random.randint(0, high, t["shape"]).astype(t["dtype"]) for high, t in zip(highs, self.inputs)]
        )
        times: list[float] = []
        deadline = time.monotonic() + seconds
        while len(times) < 2 or (len(times) <= runs and time.monotonic() < deadline):
            start = time.perf_counter()
            _guarded(infer)
            times.append((time.perf_counter() - start) * 1000)
        percentiles = {f"p{rank}": float(np.percentile(times[1:], rank)) for rank in (50, 90, 99)}
        return {"runs": len(times) - 1, "first": times[0], **percentiles}

    def _fed(self, feed: Sequence[np.ndarray]) -> Callable[[], Any]:
        """Set the inputs, and return the function that runs the model on them."""
        pipeline = self._pipeline
        if pipeline is None:
            for tensor, array in zip(self.inputs, feed):
                self._interpreter.set_tensor(tensor["index"], array)
            return self._interpreter.invoke

        def through_pipeline() -> Any:
            pipeline.push({tensor["name"]: np.ascontiguousarray(array) for tensor, array in zip(self.inputs, feed)})
            return pipeline.pop()

        return through_pipeline


def _guarded(infer: Callable[[], Any]) -> Any:
    try:
        return infer()
    except RuntimeError as error:
        raise CoralError("inference", f"Inference failed: {' '.join(str(error).split())}") from error


Model = LoadedModel  # Its name in the first release, which applications on boards use.


class Service:
    """What the host calls during its checks."""

    survey = staticmethod(survey)
    heat = staticmethod(heat)
    _model: LoadedModel

    def load(self, **arguments: Any) -> None:
        self._model = LoadedModel(**arguments)

    def time(self, runs: int, seconds: float) -> dict[str, float]:
        return self._model.time(runs, seconds)

    def run(self, feeds: list[list[np.ndarray]]) -> list[list[np.ndarray]]:
        return [self._model(feed) for feed in feeds]

    def close(self) -> None:
        """The Coral is let go when the process ends."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help="a model, or its segments in order")
    parser.add_argument("--device", default="", help="usb, pci, usb:N, pci:N, :N or cpu")
    parser.add_argument("--runs", type=int, default=200)
    arguments = parser.parse_args()
    print(json.dumps(survey(arguments.device), indent=2), flush=True)
    if arguments.models:
        try:
            latency = LoadedModel(arguments.models, arguments.device).time(arguments.runs)
        except (CoralError, OSError) as error:
            sys.exit(f"error: {error}")
        print(json.dumps({"device": arguments.device or "edgetpu", "latency_ms": latency, "heat": heat()}, indent=2))


if __name__ == "__main__":
    main()
