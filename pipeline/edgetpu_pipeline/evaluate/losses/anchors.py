"""Losses of a detector that is not decoded, and of heat maps: scores for many anchors, of which few fire."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgetpu_pipeline.data.heads import Head
from edgetpu_pipeline.evaluate.losses.base import (
    LOWEST_THRESHOLD,
    OWN_ACCURACY,
    SLACK,
    Answers,
    Measure,
    row_energies,
    rows_of,
    sigmoid,
)

_MANY_ANCHORS = 64
_FIRING_SHARE = 0.1  # Of all scores, fewer than this are above a half.
_QUIET_SCORE = 0.1  # Most scores are below this.


@dataclass(frozen=True, eq=False)
class Columns:
    """Reads some columns of an output, with a row for each anchor."""

    head: Head
    chosen: np.ndarray | None = None
    are_logits: bool = False
    has_objectness: bool = False  # The first column multiplies the others.

    def __call__(self, answers: Answers) -> np.ndarray:
        rows = rows_of(self.head, answers[self.head.index])
        if self.head.form != "map" and rows.shape[1] > len(rows) and self.head.ending != "SOFTMAX":
            rows = rows.T  # There are nearly always more anchors than fields.
        rows = rows if self.chosen is None or self.chosen.all() else rows[:, self.chosen]
        rows = sigmoid(rows) if self.are_logits else rows
        return rows[:, :1] * rows[:, 1:] if self.has_objectness else rows


class ScoreLoss(Measure):
    """The expected drop in the IoU of what fires, over all thresholds.

    A threshold t between the source's score p and ours costs 2|p - t|, which sums to their squared difference.
    """

    def __init__(self, scores: Sequence[Columns], answers: Sequence[Answers]) -> None:
        """`scores` are judged together, as they are the levels of one feature pyramid."""
        super().__init__(scores[0].head, "scores")
        self.name, self.scores = ", ".join(each.head.name for each in scores), scores
        self.outputs = tuple(each.head.index for each in scores)
        if not any(self._all(each).max() > LOWEST_THRESHOLD for each in answers):
            self.blind_spot = f"no score of the source's output {self.name} reaches {LOWEST_THRESHOLD} on any sample"

    def tally(self, wanted: Answers, given: Answers) -> np.ndarray:
        own, ours = self._all(wanted), self._all(given)
        firing = (own > LOWEST_THRESHOLD) | (ours > LOWEST_THRESHOLD)
        own, ours = np.maximum(own[firing], LOWEST_THRESHOLD), np.maximum(ours[firing], LOWEST_THRESHOLD)
        return np.array([[OWN_ACCURACY * row_energies(own - ours)], [row_energies(np.maximum(own, ours))]])

    def _all(self, answers: Answers) -> np.ndarray:
        return np.concatenate([scores(answers).ravel() for scores in self.scores])


class AnchorValueLoss(Measure):
    """The drop in R² of what a detector says of each anchor. An anchor counts as far as the source fires on it."""

    def __init__(self, values: Columns, scores: Columns, answers: Sequence[Answers]) -> None:
        super().__init__(values.head, "coordinates")
        self._values, self._scores = values, scores
        self._centre = np.median([values(each) for each in answers], axis=0)

    def tally(self, wanted: Answers, given: Answers) -> np.ndarray:
        scores, own = self._scores(wanted).max(axis=1), self._values(wanted)
        weights = np.square(scores, dtype=np.float64) * (scores > LOWEST_THRESHOLD)
        errors = row_energies(self._values(given) - own)
        variations = np.maximum(row_energies(own - self._centre), errors)
        return np.array([[OWN_ACCURACY * weights @ errors], [weights @ variations]])


def anchor_measures(heads: Sequence[Head], logits: Collection[int], answers: Sequence[Answers]) -> list[Measure]:
    """For the outputs that hold such scores, and for those that describe the same anchors."""
    anchors = {head: len(Columns(head)(answers[0])) for head in heads if not (head.decided or _may_be_a_mask(head))}
    # A vector holds anchors only beside a table of as many.
    tables = {count for head, count in anchors.items() if head.form != "vector" and count >= _MANY_ANCHORS}
    found = (_score_columns(head, head.index in logits, answers) for head in anchors if anchors[head] in tables)
    scored = {columns.head: columns for columns in found if columns}
    measures: list[Measure] = [ScoreLoss(list(scored.values()), answers)] if scored else []
    for head, count in anchors.items():
        scores = scored.get(head) or next((each for other, each in scored.items() if anchors[other] == count), None)
        if scores and scores.head != head:
            measures.append(AnchorValueLoss(Columns(head), scores, answers))
        elif scores and scores.chosen is not None and not scores.chosen.all() and head.ending != "SOFTMAX":
            measures.append(AnchorValueLoss(Columns(head, ~scores.chosen), scores, answers))
    return measures


def _may_be_a_mask(head: Head) -> bool:
    return head.dense and (head.channels <= 3 or head.ending == "SOFTMAX")


def _score_columns(head: Head, stated_logits: bool, answers: Sequence[Answers]) -> Columns | None:
    every = Columns(head)
    if stated_logits:
        return replace(every, are_logits=True)
    rows = np.concatenate([every(each)[:: each[head.index].size // 50_000 | 1] for each in answers])
    bounded = (rows.min(axis=0) >= -SLACK) & (rows.max(axis=0) <= 1 + SLACK)
    quiet = bounded & _are_quiet(rows)
    if head.ending == "SOFTMAX":  # One column is the background's.
        return replace(every, chosen=quiet) if np.count_nonzero(~quiet) == 1 else None
    if quiet.any() and (head.ending == "LOGISTIC" or 2 * quiet.sum() > len(quiet) or not bounded.all()):
        scores = rows[:, bounded]
        # Class scores that are high on the background mean nothing without the objectness before them.
        busy = scores.shape[1] > 1 and np.median(scores[:, 1:].max(axis=1)) > _QUIET_SCORE > np.median(scores[:, 0])
        return replace(every, chosen=bounded, has_objectness=bool(busy and not bounded.all()))
    return replace(every, are_logits=True) if _are_quiet(sigmoid(rows)).all() else None


def _are_quiet(scores: np.ndarray) -> np.ndarray:
    return (np.median(scores, axis=0) < _QUIET_SCORE) & ((scores > 0.5).mean(axis=0) < _FIRING_SHARE)
