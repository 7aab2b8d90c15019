"""Compares a detector's boxes with the source's as an application sees them: at its score threshold."""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from edgetpu_pipeline.evaluate.losses.boxes import SAME_OBJECT, Found, matches, overlaps
from edgetpu_pipeline.evaluate.runners import Outputs
from edgetpu_pipeline.records.base import Figure, Provenance
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.records.estimate import BoxCount, BoxCounts
from edgetpu_pipeline.runtime.boxes import decode

_FAINT = 0.25  # Of the threshold. Boxes down to this score show how far the confidence has shifted.
_OVERSIZE = 1.5  # Times the picture's side.


class BoxCounter:
    def __init__(self, decoder: BoxDecoder, threshold: float) -> None:
        self._decoder, self._threshold = decoder.model_dump(), threshold
        self._size = np.array([decoder.width, decoder.height])
        self._counts: dict[int, Counter[str]] = defaultdict(Counter)
        self._shifts: dict[int, list[float]] = defaultdict(list)
        self.of_source = self.malformed = 0  # The source's boxes, and those of them that no picture could hold.

    def add(self, wanted: Outputs, given: Outputs) -> None:
        own = Found(*decode(wanted, self._decoder, self._threshold))
        faint = Found(*decode(given, self._decoder, _FAINT * self._threshold))
        ours = faint.above(self._threshold)
        partners = matches(overlaps(own, ours))
        scores = ((overlaps(own, faint) > SAME_OBJECT) * faint.scores).max(axis=1, initial=0)
        for position, number in enumerate(own.classes.tolist()):
            self._counts[number]["found" if partners[position] >= 0 else "missed"] += 1
            score = ours.scores[partners[position]] if partners[position] >= 0 else scores[position]
            self._shifts[number].append(float(score - own.scores[position]))
        for number in np.delete(ours.classes, partners[partners >= 0]).tolist():
            self._counts[number]["false"] += 1
        self.of_source += len(own.scores)
        self.malformed += self._count_malformed(own.corners)

    def result(self, class_name: Callable[[int], str], provenance: Provenance) -> BoxCounts:
        def counted(name: str, numbers: list[int]) -> BoxCount:
            counts = sum((self._counts[number] for number in numbers), Counter[str]())
            shifts = [shift for number in numbers for shift in self._shifts[number]]
            shift = Figure(value=float(np.mean(shifts)), provenance=provenance) if shifts else None
            return BoxCount(
                name=name, found=counts["found"], missed=counts["missed"], false=counts["false"], confidence_shift=shift
            )

        numbers = sorted(self._counts)
        classes = sorted((counted(class_name(n), [n]) for n in numbers), key=lambda each: -each.missed - each.false)
        return BoxCounts(threshold=self._threshold, total=counted("all", numbers), classes=tuple(classes))

    def _count_malformed(self, corners: np.ndarray) -> int:
        sides, centres = corners[:, 2:] - corners[:, :2], (corners[:, 2:] + corners[:, :2]) / 2
        possible = (sides > 0) & (sides < _OVERSIZE * self._size) & (np.abs(centres / self._size - 0.5) < 0.75)
        return int(np.count_nonzero(~possible.all(axis=1)))
