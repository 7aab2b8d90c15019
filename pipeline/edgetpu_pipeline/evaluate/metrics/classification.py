"""Top-1 and top-5."""

from collections import Counter

import numpy as np

from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.data.heads import Head
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.evaluate.intervals import proportion_interval
from edgetpu_pipeline.evaluate.metrics.base import Scorer, Scores, Scoring, Size
from edgetpu_pipeline.evaluate.runners import Outputs
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.accuracy import Answer
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.runtime.decisions import class_scores, decide

_TOP = 5
_MIN_SHIFTED = 5
_MIN_RARER = 10


class ClassificationScorer(Scorer):
    def __init__(self, scoring: Scoring, head: Head) -> None:
        self._scoring, self._head = scoring, head
        depths = (1, _TOP) if head.channels > _TOP and not head.decided else (1,)
        # For each depth, the samples by whether the reference and the built model had the class within it.
        self._outcomes = {depth: Counter[tuple[bool, bool]]() for depth in depths}
        self._shifts, self._truths, self._answers = Counter[int](), Counter[int](), Counter[int]()

    def add(self, sample: Sample, reference: Outputs | None, built: Outputs) -> float:
        wanted, chosen = self._ranked(reference or built), self._ranked(built)
        truth = sample.label if isinstance(sample.label, int) else wanted[0]
        for depth, outcomes in self._outcomes.items():
            outcomes[truth in wanted[:depth], truth in chosen[:depth]] += 1
        self._shifts[wanted[0] - truth] += 1
        self._truths[truth] += 1
        self._answers[wanted[0]] += 1
        return (wanted[0] != chosen[0]) * (2.0 if wanted[0] == truth else 1.0)

    def scores(self) -> Scores:
        scores = Scores(notices=self._offset_notices(), chance=self._chance())
        for depth, outcomes in self._outcomes.items():
            lost, gained, total = outcomes[True, False], outcomes[False, True], outcomes.total()
            before, after = (100 * (outcomes[True, True] + extra) / total for extra in (lost, gained))
            compared = before, after, proportion_interval(lost, gained, total)
            scores.metrics += self._scoring.metrics(f"top-{depth}", compared)
        return scores

    def answer(self, sample: Sample, outputs: Outputs, picture: Size) -> Answer:
        values, best = outputs[self._head.index], self._ranked(outputs)[0]
        if self._head.decided:
            return Answer(text=self._scoring.class_name(best))
        score = values.flat[0] if self._head.channels == 1 else class_scores(values, self._head)[best]
        return Answer(text=f"{self._scoring.class_name(best)} ({score:.2f})")

    def truth(self, sample: Sample, picture: Size) -> Answer | None:
        return Answer(text=self._scoring.class_name(sample.label)) if isinstance(sample.label, int) else None

    def _ranked(self, outputs: Outputs) -> list[int]:
        """Of equal scores the first class wins, as with an application's argmax."""
        values = outputs[self._head.index]
        if self._head.decided:
            return [int(decide(values, self._head))]
        return np.argsort(-class_scores(values, self._head), kind="stable")[:_TOP].tolist()

    def _chance(self) -> float:
        """The top-1 of the source's answers if they were shuffled, unless nearly all labels are of one class."""
        total = self._truths.total()
        if total - max(self._truths.values()) < _MIN_RARER:
            return 100 / (self._head.classes or max(len(self._truths), 2))
        return 100 * sum(count * self._answers[number] for number, count in self._truths.items()) / total**2

    def _offset_notices(self) -> list[Notice]:
        """Labels that are off by one fail both models alike, so no drop would show it."""
        shift = max((1, -1), key=lambda shift: self._shifts[shift])
        shifted, total = self._shifts[shift], self._shifts.total()
        if (self._head.classes or 0) <= 2 or shifted < max(_MIN_SHIFTED, 3 * self._shifts[0], total / 4):
            return []
        message = (
            f"The labels seem to be off by one: {self._shifts[0]} of {total} match the model's class, "
            f"and {shifted} would with {shift:+d}."
        )
        remedy = label_offset_remedy(self._scoring.dataset, self._scoring.recipe, shift)
        return [Notice(code="label_offset_suspected", message=message, remedy=remedy)]


def label_offset_remedy(dataset: Dataset, recipe: Recipe, shift: int) -> str:
    """Names the flag that adds `shift` to the offset in force, whether that was stated or assumed."""
    assumed = int(any(notice.code == "label_offset_assumed" for notice in dataset.notices))
    return f"Pass --label-offset={shift + (assumed if recipe.data.label_offset is None else recipe.data.label_offset)}."
