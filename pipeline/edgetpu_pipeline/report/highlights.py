"""The four figures at the top of the page: accuracy, mapping, latency and size."""

from typing import NamedTuple

from edgetpu_pipeline.records.accuracy import Accuracy, Metric
from edgetpu_pipeline.records.base import Provenance, figure_text, rough_span
from edgetpu_pipeline.records.estimate import ESTIMATED
from edgetpu_pipeline.records.report import Report
from edgetpu_pipeline.support.wording import amount, byte_size, counted, number


class Highlight(NamedTuple):
    section: str
    title: str
    value: str
    detail: str
    provenance: Provenance | None


def highlights(report: Report) -> tuple[Highlight, ...]:
    on_device = report.device.accuracy if report.device else None
    return _accuracy(on_device or report.accuracy), _mapping(report), _latency(report), _weights(report)


def reference_name(accuracy: Accuracy) -> str:
    return "float" if accuracy.reference == "float" else "source"


def change_text(metric: Metric) -> str:
    """Say "worse" or "better" in words, since the sign of a drop is easily misread."""
    if metric.drop is None or not metric.drop.value:
        return "no change"
    return f"{amount(abs(metric.drop.value), metric.drop.unit)} {'worse' if metric.drop.value > 0 else 'better'}"


def _accuracy(accuracy: Accuracy | None) -> Highlight:
    if accuracy is None or not (accuracy.metrics or accuracy.outputs):
        return Highlight("accuracy", "Accuracy", "Not measured", "There were no samples", None)
    detail = f"on {counted(accuracy.samples, 'sample')}"
    has_labels = any(metric.against == "labels" for metric in accuracy.metrics)
    if not has_labels and accuracy.estimate and (loss := accuracy.estimate.worst) and not loss.blind_spot:
        title = f"Estimated drop in {ESTIMATED[loss.kind]}"
        return Highlight("accuracy", title, figure_text(loss.drop), f"without labels, {detail}", loss.drop.provenance)
    if not accuracy.metrics:
        lowest = min((output.sqnr for output in accuracy.outputs), key=lambda sqnr: sqnr.value)
        return Highlight("accuracy", "Output SQNR", figure_text(lowest), detail, lowest.provenance)
    metric = accuracy.metrics[0]
    if metric.against == "reference":
        detail = f"against {reference_name(accuracy)}, {detail}"
    elif metric.reference:
        detail = f"{reference_name(accuracy)} {figure_text(metric.reference)}, {change_text(metric)}"
    return Highlight("accuracy", metric.name, figure_text(metric.built), detail, metric.built.provenance)


def _mapping(report: Report) -> Highlight:
    mapping, real = report.mapping, report.compilation.cpu_operators
    on_cpu = int(real.value) if real else len(mapping.cpu_op_indices)
    detail = f"of {counted(len(mapping.operators), 'operator')}"
    if expected := min(sum(operator.expected_on_cpu for operator in mapping.operators), on_cpu):
        # The figure is the gate's, which leaves out post-processing.
        on_cpu, detail = on_cpu - expected, f"{detail}, besides {expected} of post-processing"
    if mapping.unknown_op_indices and not real:
        detail += f", {len(mapping.unknown_op_indices)} not proven to map"
    return Highlight("graph", "Operators on the CPU", number(on_cpu), detail, real.provenance if real else "predicted")


def _latency(report: Report) -> Highlight:
    if device := report.device:
        median = device.latency.p50
        return Highlight("latency", "Median latency", figure_text(median), device.device, median.provenance)
    if not report.cost.latency:
        return Highlight("latency", "Latency", "Not measured", "There is no estimate", None)
    estimate = report.cost.latency[0]
    span = rough_span(estimate.low, estimate.high)
    return Highlight("latency", "Estimated latency", span, estimate.host, estimate.typical.provenance)


def _weights(report: Report) -> Highlight:
    cached = report.compilation.cached_bytes or report.cost.cached_bytes
    streamed = report.compilation.streamed_bytes or report.cost.streamed_bytes
    detail = f"{byte_size(streamed.value)} streamed at each run" if streamed.value else "nothing is streamed"
    return Highlight("latency", "Weights cached on chip", byte_size(cached.value), detail, cached.provenance)
