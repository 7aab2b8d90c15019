"""The gates that decide a build's exit code. A gate without a figure is reported as not checked, never as passed."""

from edgetpu_pipeline.evaluate.estimate_gates import (
    DIAGNOSE,
    ROUNDING,
    estimated_drop_gate,
    found_boxes_gate,
    ignored_input_gate,
    with_second_opinion,
)
from edgetpu_pipeline.recipe.gates import GatesSection
from edgetpu_pipeline.records.accuracy import Accuracy, Metric
from edgetpu_pipeline.records.base import PROVENANCE_WORDS, Figure, Gate, Notice, Provenance
from edgetpu_pipeline.records.compilation import Compilation
from edgetpu_pipeline.records.device import Latency
from edgetpu_pipeline.records.mapping import Cost, Mapping
from edgetpu_pipeline.support.wording import few

_GATED_TOGETHER = (("mAP50-95", "keypoint mAP50-95"), ("mAP50-95", "mask mAP50-95"))
_COLLAPSES = {
    None: (
        "the source's answers vary, and these do not.",
        "Check --mean, --std and the calibration samples, then run `diagnose`.",
    ),
    "activation scales": (
        "the source's own activation scales make it constant, and without them it varies.",
        "Build with --requantize, or from the float model. `diagnose` names the layers.",
    ),
    "weight scales": (
        "it is constant, and the source's per-tensor scales have rounded most weights of some layers to zero.",
        "Build from the float model, or quantize its weights per channel. `diagnose` names the layers.",
    ),
}


def accuracy_gates(accuracy: Accuracy | None, limits: GatesSection) -> tuple[Gate, ...]:
    gates = [_drop_gate(accuracy, limits)]
    if accuracy and accuracy.poor_source and not limits.allow_poor_source:
        gates = _with_poor_source(gates[0], accuracy.poor_source)
    if accuracy and accuracy.estimate:
        gates += filter(None, [found_boxes_gate(accuracy.estimate, limits.min_boxes_found)])
    if accuracy and accuracy.estimate and not limits.allow_ignored_inputs:
        gates += filter(None, [ignored_input_gate(accuracy.estimate)])
    if not limits.allow_collapse:
        gates.append(_collapse_gate(accuracy))
    if limits.min_output_levels:
        gates.append(_levels_gate(accuracy, limits.min_output_levels))
    outputs = accuracy.outputs if accuracy else ()
    if limits.min_agreement is not None:
        gates.append(_floor_gate("agreement", {each.name: each.agreement for each in outputs}, limits.min_agreement))
    if limits.min_sqnr_db is not None:
        gates.append(_floor_gate("sqnr", {each.name: each.sqnr for each in outputs}, limits.min_sqnr_db))
    return tuple(gates)


def mapping_gates(mapping: Mapping, cost: Cost, compilation: Compilation, limits: GatesSection) -> tuple[Gate, ...]:
    gates = [_cpu_gate(mapping, compilation, limits.max_cpu_operators)]
    if limits.max_streamed_bytes is not None:
        gates.append(_streaming_gate(cost, compilation, limits.max_streamed_bytes))
    return tuple(gates)


def latency_gate(latency: Latency | None, provenance: Provenance, limits: GatesSection) -> Gate | None:
    if (limit := limits.max_latency_ms) is None:
        return None
    if latency is None or provenance != "edgetpu":
        remedy = "Run `benchmark` or `deploy` with a Coral."
        return not_checked("latency", limit, "Latency counts only when it is measured on an Edge TPU.", remedy)
    message = f"The median inference takes {latency.p50.value:.2f} ms; the limit is {limit:g} ms."
    remedy = "Look for operators on the CPU, streamed weights and a USB 2 port, or use a smaller input."
    return judged("latency", latency.p50.value <= limit, latency.p50, limit, message, remedy)


def undecided(accuracy: Accuracy, limits: GatesSection) -> str | None:
    """Why the set is too small to decide the gate on accuracy, if it is."""
    metric = _gated_metric(accuracy)
    if metric is None:
        return None
    start = f"A set of {accuracy.samples} is too small to decide the gate on {metric.name}"
    if metric.drop_interval is None:
        return f"{start}."
    (low, high), limit = metric.drop_interval, limits.max_accuracy_drop
    if low <= limit < high:
        return f"{start}: the true drop may be from {low:.3g} to {high:.3g}, and the limit is {limit:g}."
    return None


def _gated_metric(accuracy: Accuracy | None) -> Metric | None:
    """The first; or that of a detector's keypoints or masks, if they lose more than its boxes."""
    metrics = accuracy.metrics if accuracy else ()
    gated = [each for each in metrics if each is metrics[0] or (metrics[0].name, each.name) in _GATED_TOGETHER]
    drops = [(each.drop.value, each) for each in gated if each.against == "labels" and each.drop]
    return max(drops, key=lambda pair: pair[0])[1] if drops else None


def _drop_gate(accuracy: Accuracy | None, limits: GatesSection) -> Gate:
    """Labels decide for the output that they describe, and the estimate for all others."""
    limit = limits.max_accuracy_drop
    if accuracy is None or accuracy.reference == "none":
        return _not_compared("accuracy_drop", limit, accuracy)
    on_labels = _labelled_drop_gate(_gated_metric(accuracy), limit)
    estimated = estimated_drop_gate(accuracy.estimate, accuracy.samples, limit) if accuracy.estimate else None
    if on_labels and accuracy.estimate and undecided(accuracy, limits):
        on_labels = with_second_opinion(on_labels, accuracy.estimate, accuracy.samples, limit)
    is_over = estimated and estimated.status != "passed" and estimated.figure and estimated.figure.value > limit
    if estimated and (on_labels is None or (is_over and on_labels.status != "failed")):
        return estimated
    unscored = "No metric was scored on labels.", "Give labelled samples with --eval."
    return on_labels or not_checked("accuracy_drop", limit, *unscored)


def _with_poor_source(drop: Gate, fault: Notice) -> list[Gate]:
    remedy = f"{fault.remedy} If the source is meant to be like this, set `allow_poor_source` in [gates]."
    if drop.status == "passed":
        drop = not_checked(drop.name, drop.limit, "A source that does not work has no accuracy to lose.", "")
    return [Gate(name="source_accuracy", status="failed", message=fault.message, remedy=remedy), drop]


def _labelled_drop_gate(metric: Metric | None, limit: float) -> Gate | None:
    if not (metric and metric.drop and metric.reference):
        return None
    digits = ".1f" if metric.built.unit == "%" else ".4g"
    change = (
        f"{'a drop' if metric.drop.value >= 0 else 'a gain'} of {abs(metric.drop.value):{digits}} {metric.drop.unit}"
    )
    message = (
        f"{metric.name} goes from {metric.reference.value:{digits}} to {metric.built.value:{digits}}: "
        f"{change.strip()}; the limit is a drop of {limit:g}."
    )
    return judged("accuracy_drop", metric.drop.value <= limit + ROUNDING, metric.drop, limit, message, DIAGNOSE)


def _collapse_gate(accuracy: Accuracy | None) -> Gate:
    if not (accuracy and accuracy.outputs):
        return _not_compared("collapse", None, accuracy)
    collapsed = [output for output in accuracy.outputs if output.collapsed]
    figure = Figure(value=len(collapsed), unit="outputs", provenance=accuracy.provenance)
    if not collapsed:
        return judged("collapse", True, figure, 0, "No output has collapsed.", "")
    cause, remedy = _COLLAPSES[collapsed[0].collapsed_by]
    message = f"The output {few(output.name for output in collapsed)} has collapsed: {cause}"
    return judged("collapse", False, figure, 0, message, remedy)


def _levels_gate(accuracy: Accuracy | None, limit: int) -> Gate:
    if not (accuracy and accuracy.outputs):
        return _not_compared("output_levels", limit, accuracy)
    starved = next((output for output in accuracy.outputs if output.starved_levels), None)
    if starved is None:
        return Gate(
            name="output_levels", status="passed", limit=limit, message="No output channel is starved of levels."
        )
    figure = Figure(value=starved.starved_levels or 0, unit="levels", provenance=accuracy.provenance)
    message = (
        f"Channels of the output {starved.name} ({few(starved.starved_channels)}) keep only {figure.value} of the "
        f"{limit} levels required, since their scale has to cover a much wider range."
    )
    remedy = "Let the tail hold what joins the ranges (--tail split), or give each range an output of its own."
    return judged("output_levels", False, figure, limit, message, remedy)


def _floor_gate(name: str, figures: dict[str, Figure], limit: float) -> Gate:
    if not figures:
        return not_checked(name, limit, "The outputs were not compared with the source's.", "Give samples with --data.")
    output, figure = min(figures.items(), key=lambda item: item[1].value)
    message = f"The output {output} has the lowest, {figure.value:.1f} {figure.unit}; the least allowed is {limit:g}."
    return judged(name, figure.value >= limit, figure, limit, message, DIAGNOSE)


def _cpu_gate(mapping: Mapping, compilation: Compilation, limit: int) -> Gate:
    """The compiler's count overrides the prediction. An inline tail and a detector's post-processing are no fault."""
    on_cpu = [op for op in mapping.operators if op.runs_on == "cpu"]
    real = compilation.cpu_operators
    count = max(0, int(real.value if real else len(on_cpu)) - sum(op.expected_on_cpu for op in on_cpu))
    figure = Figure(value=count, unit="operators", provenance="compiler" if real else "predicted")
    message = (
        f"Operators that fall to the CPU, as {PROVENANCE_WORDS[figure.provenance]}: {count}; the limit is {limit}."
    )
    remedy = "See the compiler's log for the operators that it left."
    if count and mapping.culprit_index is not None:
        culprit = mapping.operators[mapping.culprit_index]
        message += f" The main cause is {culprit.kind} in {culprit.layer}."
        remedy = culprit.remedy
    remedy = f"{remedy} To accept it, pass --max-cpu-operators {count}.".strip()
    return judged("cpu_operators", count <= limit, figure, limit, message, remedy)


def _streaming_gate(cost: Cost, compilation: Compilation, limit: int) -> Gate:
    if (streamed := compilation.streamed_bytes) is None:
        message = (
            f"Only the compiler knows how much is streamed; the estimate is {cost.streamed_bytes.value:,.0f} bytes."
        )
        return not_checked("streamed_bytes", limit, message, "Compile the model.")
    message = f"{streamed.value:,.0f} bytes of weights miss the on-chip cache; the limit is {limit:,}."
    remedy = "Use a smaller model, or spread it over several Edge TPUs with --segments."
    return judged("streamed_bytes", streamed.value <= limit, streamed, limit, message, remedy)


def judged(name: str, passed: bool, figure: Figure, limit: float, message: str, remedy: str) -> Gate:
    if passed:
        return Gate(name=name, status="passed", figure=figure, limit=limit, message=message)
    return Gate(name=name, status="failed", figure=figure, limit=limit, message=message, remedy=remedy)


def not_checked(name: str, limit: float | None, message: str, remedy: str) -> Gate:
    return Gate(name=name, status="not_checked", limit=limit, message=message, remedy=remedy)


def _not_compared(name: str, limit: float | None, accuracy: Accuracy | None) -> Gate:
    if accuracy is None:
        return not_checked(name, limit, "There were no samples to measure on.", "Give samples with --data or --eval.")
    return not_checked(name, limit, "There is no source model to compare with.", "")
