"""The gates that need no labels: on the estimated drop, on boxes that are missed, and on inputs that are ignored."""

from typing import Literal

from edgetpu_pipeline.records.base import Figure, Gate, Notice
from edgetpu_pipeline.records.estimate import ESTIMATED, ContrastCheck, Estimate, LossEstimate

DIAGNOSE = "Run `diagnose` to see which layers lose it, or try --effort best."
ROUNDING = 1e-9  # So that 2 samples lost of 100 are 2 points, and not a hair more.

_LEAST_SAMPLES, _LEAST_BOXES = 5, 10
_DOUBT = 1.5  # Times the limit. Up to this, an estimate whose interval holds the limit decides nothing.
_DOUBT_ON_A_FEW = 5  # One near-tie can cost a healthy model this much.
_FEW_LABELS, _NEAR_TIES, _MOST_FROM_NEAR_TIES = 100, 2, 5.0  # Samples, samples and points.
_MORE_SAMPLES = "Give more samples with --eval."
_CALIBRATE = "Calibrate on samples like those that the model will see."

Status = Literal["passed", "failed", "not_checked"]


def estimated_drop_gate(estimate: Estimate, samples: int, limit: float) -> Gate | None:
    """None if labels score every output, and the samples hide nothing that we know of."""
    gates = [_gate(loss, samples, limit) for loss in estimate.losses if not loss.has_labels]
    if estimate.sample_faults:
        gates = [_in_doubt(gate, estimate.sample_faults[0]) if gate.status == "passed" else gate for gate in gates]
    if (check := estimate.full_contrast) and _status(check.worst, samples, limit) == "failed":
        gates.append(_contrast_gate(check, limit))
    # One output that cannot be judged, such as a flag that is always set, does not undo the evidence of the others.
    telling = [gate for gate in gates if gate.figure] or gates
    order = ("passed", "not_checked", "failed")
    return max(telling, key=lambda g: (order.index(g.status), g.figure.value if g.figure else 0), default=None)


def with_second_opinion(on_labels: Gate, estimate: Estimate, samples: int, limit: float) -> Gate:
    """For too few labels to decide. If the estimate clearly says the opposite, neither is taken for the verdict."""
    losses = [loss for loss in estimate.losses if loss.has_labels and not loss.blind_spot]
    if not (losses and on_labels.figure):
        return on_labels
    loss = max(losses, key=lambda each: each.drop.value)
    if on_labels.status == "passed":
        is_contradicted = _status(loss, samples, limit) == "failed"
    else:
        is_top_1 = loss.kind == "classes" and on_labels.figure.unit == "points"
        is_near_ties = is_top_1 and loss.interval is not None and loss.interval[1] <= limit / 2
        excusable = min(100 * _NEAR_TIES / samples, _MOST_FROM_NEAR_TIES) if samples < _FEW_LABELS else 0
        is_contradicted = is_near_ties and on_labels.figure.value <= excusable + ROUNDING
    if not is_contradicted:
        return on_labels
    message = f"{on_labels.message} {_described(loss)}. A set of {samples} is too small to tell which is right."
    return on_labels.model_copy(update={"status": "not_checked", "message": message, "remedy": _MORE_SAMPLES})


def found_boxes_gate(estimate: Estimate, limit: float) -> Gate | None:
    """Scores that all fall alike keep their order, and so their mAP, but an application no longer shows the boxes."""
    boxes = estimate.boxes
    if not (limit and boxes and (shift := boxes.total.confidence_shift)):
        return None
    found, wanted = boxes.total.found, boxes.total.found + boxes.total.missed
    if wanted < _LEAST_BOXES:
        return None
    figure = Figure(value=100 * found / wanted, unit="%", provenance=shift.provenance)
    message = (
        f"At a score of {boxes.threshold:g}, the build finds {found} of the source's {wanted} boxes; "
        f"the least allowed is {limit:g} %."
    )
    if figure.value >= limit:
        return Gate(name="boxes_found", status="passed", figure=figure, limit=limit, message=message)
    remedy = f"Their scores have shifted by {shift.value:+.2f}. {_CALIBRATE}"
    return Gate(name="boxes_found", status="failed", figure=figure, limit=limit, message=message, remedy=remedy)


def ignored_input_gate(estimate: Estimate) -> Gate | None:
    if not estimate.inputs:
        return None
    least = min(estimate.inputs, key=lambda each: (not each.ignored, each.response.value))
    if not least.ignored:
        return Gate(name="input_response", status="passed", message="No input that moves the source is ignored.")
    message = (
        f"The build all but ignores the input {least.input}: when it changes, the output {least.output} moves "
        f"{least.response.value:.0f} % as far as the source's."
    )
    remedy = (
        "Its values are probably rounded away beside much larger ones. Scale the inputs to similar ranges and retrain, "
        "or accept this with `allow_ignored_inputs` in [gates]."
    )
    return Gate(name="input_response", status="failed", figure=least.response, message=message, remedy=remedy)


def _status(loss: LossEstimate, samples: int, limit: float) -> Status:
    if loss.drop.value <= limit + ROUNDING:
        return "passed"
    if loss.looks_untrained:
        return "not_checked"
    doubt = _DOUBT if samples >= _LEAST_SAMPLES else _DOUBT_ON_A_FEW
    in_doubt = loss.drop.value <= doubt * limit and (loss.interval is None or loss.interval[0] <= limit)
    return "not_checked" if in_doubt else "failed"


def _gate(loss: LossEstimate, samples: int, limit: float) -> Gate:
    status, stated = _status(loss, samples, limit), f"{_described(loss)}; the limit is {limit:g}."
    gate = Gate(name="accuracy_drop", status=status, figure=loss.drop, limit=limit, message=stated)
    if status != "passed" and loss.looks_untrained:
        message = f"{stated} But the source's own scores are as flat as random weights give, so that proves nothing."
        remedy = "Build the trained model. If this is it, check --mean and --std."
        return gate.model_copy(update={"status": "not_checked", "message": message, "remedy": remedy})
    if status == "failed":
        return gate.model_copy(update={"remedy": f"{_CALIBRATE} {DIAGNOSE} Labels would give the true drop."})
    if loss.blind_spot:
        message = f"These samples cannot show a loss: {loss.blind_spot}."
        remedy = "Check --mean and --std, and give varied, real samples."
        return Gate(name=gate.name, status="not_checked", limit=limit, message=message, remedy=remedy)
    if status == "not_checked" or samples < _LEAST_SAMPLES:
        message = f"{stated} A set of {samples} is too small to decide."
        return gate.model_copy(update={"status": "not_checked", "message": message, "remedy": _MORE_SAMPLES})
    return gate


def _in_doubt(gate: Gate, fault: Notice) -> Gate:
    """It does not fail, since many models only ever see such pictures."""
    message = f"{gate.message} {fault.message}"
    return gate.model_copy(update={"status": "not_checked", "message": message, "remedy": fault.remedy})


def _contrast_gate(check: ContrastCheck, limit: float) -> Gate:
    low, high = check.pixels
    message = (
        f"The samples' pixels only run from {low} to {high}, so pictures of full contrast are clipped. On those: "
        f"{_described(check.worst)}; the limit is {limit:g}."
    )
    remedy = f"{_CALIBRATE} If real inputs are this dim too, name some with --eval."
    figure = check.worst.drop
    return Gate(name="accuracy_drop", status="failed", figure=figure, limit=limit, message=message, remedy=remedy)


def _described(loss: LossEstimate) -> str:
    interval = f" ({loss.interval[0]:.1f} to {loss.interval[1]:.1f})" if loss.interval else ""
    return f"Estimated without labels, the {ESTIMATED[loss.kind]} of {loss.output} {loss.change}{interval}"
