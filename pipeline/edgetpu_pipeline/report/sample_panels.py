"""What is shown of a sample: the truth, the source's answer and the built model's, and where their boxes differ."""

from collections.abc import Sequence
from typing import NamedTuple

from edgetpu_pipeline.records.accuracy import Answer, Box, WorstSample

_SAME_BOX = 0.5  # Intersection over union.


class Panel(NamedTuple):
    title: str
    answer: Answer
    unmatched: tuple[Box, ...] = ()  # The boxes that the other model has nothing like.


def panels(sample: WorstSample, reference_title: str) -> list[Panel]:
    reference, built = sample.reference, sample.built
    return [
        *([Panel("Truth", sample.truth)] if sample.truth else []),
        Panel(reference_title, reference, _unmatched(reference.boxes, built.boxes)),
        Panel("Int8", built, _unmatched(built.boxes, reference.boxes)),
    ]


def _unmatched(boxes: Sequence[Box], others: Sequence[Box]) -> tuple[Box, ...]:
    unclaimed, unmatched = list(others), []
    for box in boxes:
        if partner := next((other for other in unclaimed if _is_same(box, other)), None):
            unclaimed.remove(partner)
        else:
            unmatched.append(box)
    return tuple(unmatched)


def _is_same(a: Box, b: Box) -> bool:
    width = min(a.right, b.right) - max(a.left, b.left)
    height = min(a.bottom, b.bottom) - max(a.top, b.top)
    shared = max(width, 0) * max(height, 0)
    return a.label == b.label and shared >= _SAME_BOX * (_area(a) + _area(b) - shared)


def _area(box: Box) -> float:
    return (box.right - box.left) * (box.bottom - box.top)
