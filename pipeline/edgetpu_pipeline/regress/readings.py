"""Which figures of a build are watched, and how much noise each is allowed.

The allowances cover the last bits of another CPU: those move calibrated ranges and roundings a
little, and so flip the samples that were close to a tie.
"""

from collections.abc import Iterator
from typing import Literal

from edgetpu_pipeline.records.accuracy import Accuracy, Metric
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.records.device import DeviceRun
from edgetpu_pipeline.records.report import Report, Role
from edgetpu_pipeline.regress.baseline import Reading

CPU_OPERATORS = "CPU operators"
LATENCY = "median latency"

_POINTS_OF_NOISE = (0.5, 2.0)  # The least and the most, for a metric in percent.
_SHARE_OF_NOISE = (0.02, 0.10)  # The same for any other metric, as shares of its value.
_SQNR_NOISE_DB = 1.5
_SIZE_NOISE = 0.02
_LATENCY_NOISE = {"edgetpu": 0.10, "cpu": 0.30}  # A CPU is shared with other work.
_LEAST_LATENCY_NOISE_MS = 0.2


def readings_of(report: Report) -> tuple[Reading, ...]:
    readings = (
        *(_accuracy(report.accuracy) if report.accuracy else ()),
        *_mapping(report),
        *_sizes(report),
        *(_on_device(report.device) if report.device else ()),
    )
    return tuple({reading.key: reading for reading in readings}.values())


def rounded(value: float, digits: int = 4) -> float:
    return value if isinstance(value, int) else float(f"{value:.{digits}g}")


def _reading(
    name: str, figure: Figure, better: Literal["higher", "lower"], noise: float = 0, device: str | None = None
) -> Reading:
    return Reading(
        name=name,
        value=rounded(figure.value),
        unit=figure.unit,
        provenance=figure.provenance,
        device=device,
        better=better,
        noise=rounded(noise, 2),
    )


def _accuracy(accuracy: Accuracy, device: str | None = None) -> Iterator[Reading]:
    for position, metric in enumerate(accuracy.metrics):
        name = metric.name if metric.against == "labels" else f"{metric.name} against the source"
        noise = _metric_noise(metric, accuracy.samples, is_main=position == 0)
        yield _reading(name, metric.built, "higher" if metric.higher_is_better else "lower", noise, device)
    for output in accuracy.outputs:
        yield _reading(f"SQNR of {output.name}", output.sqnr, "higher", _SQNR_NOISE_DB, device)


def _metric_noise(metric: Metric, samples: int, is_main: bool) -> float:
    """Half the paired interval of the drop, which is how far quantization alone moves this metric on this set."""
    if metric.built.unit == "%":
        least, most = _POINTS_OF_NOISE
        one_sample = 1.5 * 100 / max(samples, 1)  # A single flip is never a regression.
    else:
        least, most = (share * abs(metric.built.value) for share in _SHARE_OF_NOISE)
        one_sample = 0
    spread = (metric.drop_interval[1] - metric.drop_interval[0]) / 2 if metric.drop_interval else least
    # The other metrics often rest on a few samples, such as those of one class, and there are many to go wrong.
    return max(least, one_sample, min(spread, most) if is_main else max(2 * spread, most))


def _mapping(report: Report) -> Iterator[Reading]:
    """Predictions are watched even beside the compiler's figures, so that one baseline serves with it and without."""
    mapping, compilation = report.mapping, report.compilation
    for name, indices in (CPU_OPERATORS, mapping.cpu_op_indices), ("unproven operators", mapping.unknown_op_indices):
        yield _reading(name, Figure(value=len(indices), provenance="predicted"), "lower")
    if compilation.cpu_operators:
        yield _reading(CPU_OPERATORS, compilation.cpu_operators.model_copy(update={"unit": ""}), "lower")
    for streamed in filter(None, (report.cost.streamed_bytes, compilation.streamed_bytes)):
        yield _reading("streamed bytes", streamed, "lower", _SIZE_NOISE * streamed.value)


def _sizes(report: Report) -> Iterator[Reading]:
    roles: tuple[Role, ...] = ("quantized", "tail", "compiled")
    for role in roles:
        if size := sum(file.size_bytes for file in report.files_of(role)):
            figure = Figure(value=size, unit="bytes", provenance="compiler" if role == "compiled" else "cpu")
            yield _reading(f"{role} size", figure, "lower", _SIZE_NOISE * size)


def _on_device(run: DeviceRun) -> Iterator[Reading]:
    if run.accuracy:
        yield from _accuracy(run.accuracy, run.device)
    for name, latency in (LATENCY, run.latency), (f"{LATENCY} of the tail", run.tail_latency):
        if latency:
            median = latency.p50
            jitter = min(latency.p90.value - median.value, median.value / 2)
            noise = max(_LATENCY_NOISE[median.provenance] * median.value, jitter, _LEAST_LATENCY_NOISE_MS)
            yield _reading(name, median, "lower", noise, run.device)
