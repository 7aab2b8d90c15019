"""What is shown of a sample: the truth, the source's answer and the built model's, and where their boxes differ."""

import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from edgetpu_pipeline.records.accuracy import Answer, Box, WorstSample

_SAME_BOX = 0.5  # Intersection over union.


class DrawnBox(NamedTuple):
    label: str
    style: str
    unmatched: bool  # The other model has nothing like it.


class Panel(NamedTuple):
    title: str
    answer: Answer
    boxes: list[DrawnBox]


def panels(sample: WorstSample, reference_title: str) -> list[Panel]:
    truth, reference, built = sample.truth, sample.reference, sample.built
    return [
        *([Panel("Truth", truth, [_drawn(box, unmatched=False) for box in truth.boxes])] if truth else []),
        Panel(reference_title, reference, list(_against(reference.boxes, built.boxes))),
        Panel("Int8", built, list(_against(built.boxes, reference.boxes))),
    ]


def _against(boxes: Sequence[Box], others: Sequence[Box]) -> Iterator[DrawnBox]:
    unclaimed = dict(enumerate(others))
    for box in boxes:
        partner = next((index for index, other in unclaimed.items() if _is_same(box, other)), None)
        if partner is not None:
            del unclaimed[partner]
        yield _drawn(box, unmatched=partner is None)


def _drawn(box: Box, unmatched: bool) -> DrawnBox:
    hue = zlib.crc32(box.label.encode(errors="replace")) % 360  # A class has one colour in every picture.
    inset = " ".join(f"{max(share, 0):.1%}" for share in (box.top, 1 - box.right, 1 - box.bottom, box.left))
    label = box.label if box.score is None else f"{box.label} {box.score:.2f}"
    return DrawnBox(label, f"--hue:{hue};inset:{inset}", unmatched)


def _is_same(a: Box, b: Box) -> bool:
    # NumPy is slow to import, and only a detector's page needs it.
    import numpy as np

    from edgetpu_pipeline.runtime.boxes import iou

    corners = np.array([(box.left, box.top, box.right, box.bottom) for box in (a, b)])
    return a.label == b.label and bool(iou(*corners) >= _SAME_BOX)
