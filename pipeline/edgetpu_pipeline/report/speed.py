"""Where a frame's time goes, as the terminal and the page say it."""

from collections.abc import Iterator
from typing import NamedTuple

from edgetpu_pipeline.edgetpu.target.hosts import HOSTS
from edgetpu_pipeline.records.base import Figure, figure_text, rough_span
from edgetpu_pipeline.records.device import DeviceRun
from edgetpu_pipeline.records.mapping import Cost, HostName, LatencyEstimate, LayerCost, Mapping, Placement
from edgetpu_pipeline.support.wording import counted

_TERM_WORDS = {
    "call": "the call itself",
    "compute": "computing on the Edge TPU",
    "transfer": "sending the inputs and outputs",
    "input": "sending the inputs",
    "output": "sending the outputs back",
    "streaming": "streaming weights",
    "cpu": "operators on the CPU",
    "front": "the front, on the host",
    "tail": "the tail, on the host",
    "decoding": "decoding, on the host",
}
_SLOWEST_LAYERS = 6
_LINKS: dict[str, HostName] = {"USB 2": "usb2", "USB 3": "usb3", "PCIe": "pcie"}
_DEV_BOARD_MARKS = ("dev board", "phanbell")  # The second is the board's name in its device tree.


class Share(NamedTuple):
    words: str
    time: Figure
    percent: float


def parts(estimate: LatencyEstimate) -> list[Share]:
    """The terms that take any time, with the largest first."""
    times = {name: figure.value for name, figure in estimate.terms.items()}
    if output := estimate.output_transfer:
        times |= {"input": round(times.pop("transfer") - output.value, 2), "output": output.value}
    total = sum(times.values())
    return [
        Share(_TERM_WORDS.get(name, name), Figure(value=time, unit="ms", provenance="predicted"), 100 * time / total)
        for name, time in sorted(times.items(), key=lambda term: -term[1])
        if time > 0
    ]


def slowest_layers(cost: Cost, mapping: Mapping) -> list[tuple[Placement, LayerCost]]:
    slowest = sorted(cost.layers, key=lambda layer: -layer.milliseconds)[:_SLOWEST_LAYERS]
    return [(mapping.operators[layer.index], layer) for layer in slowest if layer.milliseconds]


def estimate_lines(cost: Cost) -> Iterator[str]:
    """The range for the chosen host, its largest term, and the change that would save most."""
    if not cost.latency:
        return
    estimate = cost.latency[0]
    corrected = f", corrected from {counted(estimate.corrected_from, 'measurement')}" if estimate.corrected_from else ""
    yield f"{rough_span(estimate.low, estimate.high)} a frame on a {estimate.host} (predicted{corrected})."
    for largest in parts(estimate)[:1]:
        yield f"The largest part is {largest.words}: {figure_text(largest.time)} of {figure_text(estimate.typical)}."
    for saving in cost.savings[:1]:
        yield f"To save about {figure_text(saving.time)}: {saving.change}"


def estimate_for(cost: Cost, run: DeviceRun | None) -> LatencyEstimate | None:
    """The estimate to set beside a measurement on an Edge TPU: for its kind of host, or else for the chosen one."""
    if not (run and run.provenance == "edgetpu" and cost.latency and cost.latency[0].inference):
        return None
    host = host_of(run.device)
    return next((each for each in cost.latency if host and each.host == HOSTS[host].name), cost.latency[0])


def host_of(device: str) -> HostName | None:
    """The kind of host that a device's name tells of."""
    if any(mark in device.lower() for mark in _DEV_BOARD_MARKS):
        return "dev-board"
    return next((host for link, host in _LINKS.items() if link in device), None)


def comparison(cost: Cost, run: DeviceRun | None) -> str:
    """Empty unless there is both an estimate and a measurement on an Edge TPU."""
    estimate = estimate_for(cost, run)
    if not (run and estimate and estimate.inference):
        return ""
    ratio = run.latency.p50.value / estimate.inference.value
    return (
        f"{figure_text(estimate.inference)} was predicted for an inference on a {estimate.host}. "
        f"The measured median is {ratio:.2f} times that."
    )
