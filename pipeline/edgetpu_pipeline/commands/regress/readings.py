"""Which figures of a build are watched, and how much noise each is allowed.

Another CPU computes slightly different floats. That changes some roundings and close choices in the quantizer, so the
model is as good but not the same, and the allowances cover this. The source's own score is held more tightly.
"""

from collections.abc import Iterator

from edgetpu_pipeline.commands.regress.baseline import Better, Reading
from edgetpu_pipeline.records.accuracy import Accuracy, Metric
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.records.device import DeviceRun
from edgetpu_pipeline.records.report import Report, Role

CPU_OPERATORS = "CPU operators"
LATENCY = "median latency"

# In points. For a metric that is no percentage, a point is `_POINT` of its value.
_SOURCE_NOISE, _LEAST_NOISE, _MOST_NOISE = 0.5, 1.0, 2.0
_POINT = 0.04
_SQNR_NOISE_DB = 1.5
_SIZE_NOISE = 0.02
_SIZE_NOISE_BETWEEN_METHODS = 0.25  # CLE adds operators, each with scales of its own.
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


def allowance(reading: Reading, close_choice: bool) -> float:
    """Return how much worse a figure may get. `close_choice` means that the same inputs led to other methods."""
    if reading.tolerance is not None:
        return reading.tolerance
    if close_choice and reading.unit == "bytes":
        return max(reading.noise, _SIZE_NOISE_BETWEEN_METHODS * reading.value)
    return 2 * reading.noise if close_choice and reading.unit == "dB" else reading.noise


def rounded(value: float, digits: int = 4) -> float:
    return value if isinstance(value, int) else float(f"{value:.{digits}g}")


def _reading(name: str, figure: Figure, better: Better, noise: float = 0, device: str | None = None) -> Reading:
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
        better: Better = "higher" if metric.higher_is_better else "lower"
        name = metric.name if metric.against == "labels" else f"{metric.name} against the source"
        # The width of the drop's interval is how far quantization alone moves this metric on this set.
        spread = metric.drop_interval[1] - metric.drop_interval[0] if metric.drop_interval else 0
        least, most = (_points(count, metric, accuracy.samples) for count in (_LEAST_NOISE, _MOST_NOISE))
        # The lesser metrics often rest on a few samples, such as the small objects.
        noise = max(spread, most) if position else min(max(spread, least), most)
        yield _reading(name, metric.built, better, noise, device)
        if position == 0 and metric.against == "labels" and metric.reference and not device:
            noise = _points(_SOURCE_NOISE, metric, accuracy.samples)
            yield _reading(f"source {metric.name}", metric.reference, better, noise)
    for output in accuracy.outputs:
        yield _reading(f"SQNR of {output.name}", output.sqnr, "higher", _SQNR_NOISE_DB, device)


def _points(count: float, metric: Metric, samples: int) -> float:
    """Convert points to the metric's unit. A small set gets more, so that one flipped sample cannot fail it."""
    if metric.built.unit == "%":
        return max(count, 1.5 * 100 / max(samples, 1))
    return count * _POINT * abs(metric.built.value)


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
    roles: tuple[Role, ...] = ("front", "quantized", "tail", "compiled")
    for role in roles:
        if size := sum(file.size_bytes for file in report.files_of(role)):
            figure = Figure(value=size, unit="bytes", provenance="compiler" if role == "compiled" else "cpu")
            yield _reading(f"{role} size", figure, "lower", _SIZE_NOISE * size)


def _on_device(run: DeviceRun) -> Iterator[Reading]:
    if run.accuracy:
        yield from _accuracy(run.accuracy, run.device)
    parts = {"": run.latency, " of the front": run.front_latency, " of the tail": run.tail_latency}
    for part, latency in parts.items():
        if latency:
            median = latency.p50
            jitter = min(latency.p90.value - median.value, median.value / 2)
            noise = max(_LATENCY_NOISE[median.provenance] * median.value, jitter, _LEAST_LATENCY_NOISE_MS)
            yield _reading(LATENCY + part, median, "lower", noise, run.device)
