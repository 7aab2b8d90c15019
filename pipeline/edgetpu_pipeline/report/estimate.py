"""Words for what was told without labels."""

from collections.abc import Iterator

from edgetpu_pipeline.records.accuracy import Accuracy
from edgetpu_pipeline.records.estimate import ESTIMATED, BoxCount, BoxCounts, LossEstimate
from edgetpu_pipeline.support.wording import counted

_CLASSES_SHOWN = 3
_LOSSES_SHOWN = 5


def estimate_lines(accuracy: Accuracy) -> Iterator[str]:
    if (estimate := accuracy.estimate) is None:
        return
    losses = sorted((each for each in estimate.losses if not each.has_labels), key=lambda each: -each.drop.value)
    if losses:
        yield f"Estimated without labels, on {measured_on(accuracy)}:"
        yield from (f"  {loss.output}: {_loss_text(loss)}" for loss in losses[:_LOSSES_SHOWN])
    if check := estimate.full_contrast:
        low, high = check.pixels
        yield f"With their pixels stretched from {low}-{high} to 0-255, {check.worst.output}: {_loss_text(check.worst)}"
    if estimate.boxes:
        yield from _box_lines(estimate.boxes)


def measured_on(accuracy: Accuracy) -> str:
    samples = counted(accuracy.samples, "sample")
    if accuracy.estimate and accuracy.estimate.set_aside:
        return f"{samples} set aside from --data (it holds only for inputs like those)"
    return f"the {counted(accuracy.samples, 'evaluation sample')}"


def _loss_text(loss: LossEstimate) -> str:
    interval = f" (95 % interval {loss.interval[0]:.1f} to {loss.interval[1]:.1f})" if loss.interval else ""
    return f"read as {loss.kind}, its {ESTIMATED[loss.kind]} {loss.change}{interval}"


def _box_lines(boxes: BoxCounts) -> Iterator[str]:
    yield f"Against the source's boxes, at a score of {boxes.threshold:g}: {_count_text(boxes.total)}"
    mistaken = [each for each in boxes.classes if each.missed or each.false] if len(boxes.classes) > 1 else []
    yield from (f"  {each.name}: {_count_text(each)}" for each in mistaken[:_CLASSES_SHOWN])


def _count_text(count: BoxCount) -> str:
    shift = f"; confidence {count.confidence_shift.value:+.3f}" if count.confidence_shift else ""
    return f"{count.found} found, {count.missed} missed, {count.false} false{shift}"
