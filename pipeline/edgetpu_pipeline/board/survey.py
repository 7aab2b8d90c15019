"""Reads what the runner found on a machine: whether a model can run there, and what will slow it down."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from edgetpu_pipeline.errors import ToolError
from edgetpu_pipeline.records.base import Figure, Notice

Survey = Mapping[str, Any]  # As `survey` in runtime/runner.py returns it.
_USB_3_MBIT_PER_SECOND = 5000
_PCIE_MEGAHERTZ = 500


def check_ready(survey: Survey, where: str, min_runtime_version: int | None, may_be_busy: bool = False) -> None:
    if (problem := survey["problem"]) and not (may_be_busy and problem["kind"] == "busy"):
        raise ToolError(f"On {where}: {problem['cause']}", problem["remedy"])
    runtime = survey["runtime_version"]
    if runtime and min_runtime_version and runtime < min_runtime_version:
        raise ToolError(
            f"The model needs Edge TPU runtime {min_runtime_version}, and {where} has {runtime}.",
            f"Upgrade it (on a Dev Board, flash the last Mendel), or build with --min-runtime-version {runtime}.",
        )


def known_mismatch(survey: Survey) -> str | None:
    """Google's builds of libedgetpu, whose versions name no TensorFlow, crash interpreters from 2.12 on."""
    package, found = survey["library_package"], survey["versions"]
    name = next((name for name in ("tflite_runtime", "ai_edge_litert") if name in found), None)
    if not (name and package and re.fullmatch(r"[0-9.]+", package)):
        return None
    is_new = name == "ai_edge_litert" or [*map(int, re.findall(r"[0-9]+", found[name]))] >= [2, 12]
    return f"Google's libedgetpu {package} is installed, which crashes {name} {found[name]}." if is_new else None


def device_name(survey: Survey, on_cpu: bool) -> str:
    """Names all that latency depends on: the machine, and how the Coral is attached."""
    links = sorted({_link(coral) for coral in survey["corals"]})
    unit = "CPU" if on_cpu else "Edge TPU" + (f" on {' and '.join(links)}" if links else "")
    return f"{survey['machine']}, {unit}"


def clock(survey: Survey) -> Figure | None:
    """The rate that the driver sets, before any throttling. None where the Corals differ, or it cannot be told."""
    rates = {_PCIE_MEGAHERTZ if coral["type"] == "pci" else survey["usb_megahertz"] for coral in survey["corals"]}
    rate = rates.pop() if len(rates) == 1 else None
    return Figure(value=rate, unit="MHz", provenance="predicted") if rate else None


def versions(survey: Survey) -> dict[str, str]:
    runtime = {"edgetpu_runtime": str(survey["runtime_version"])} if survey["runtime_version"] else {}
    return {**survey["versions"], **runtime}


@contextmanager
def naming_the_software(survey: Survey) -> Iterator[None]:
    """Failures gain the versions and their paths, since an old copy of a module often hides the right one."""
    try:
        yield
    except ToolError as error:
        places = {name: f" ({path})" for name, path in survey["paths"].items() if name != "numpy"}
        found = ", ".join(f"{name} {version}{places.get(name, '')}" for name, version in versions(survey).items())
        error.remedy += f"\nThe runner had {found}."
        raise


def slowdowns(survey: Survey, heat: list[Mapping[str, Any]]) -> tuple[Notice, ...]:
    notices = []
    if any(_link(coral) == "USB 2" for coral in survey["corals"]):
        message = "The Coral is on a USB 2 link, which makes models several times slower than USB 3."
        notices.append(Notice(code="usb_2", message=message, remedy="Use a USB 3 port and cable, if there is one."))
    if throttled := [reading["edgetpu"] for reading in heat if reading["throttled"]]:
        message = f"The Edge TPU reached {max(throttled):.0f} °C, where it lowers its clock: the latency is too high."
        notices.append(Notice(code="throttled", message=message, remedy="Check the fan and the heat sink."))
    return tuple(notices)


def _link(coral: Mapping[str, Any]) -> str:
    if coral["type"] == "pci":
        return "PCIe"
    speed = coral["mbit_per_second"]
    return "USB" if speed is None else "USB 3" if speed >= _USB_3_MBIT_PER_SECOND else "USB 2"
