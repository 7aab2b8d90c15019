"""What all measures share: each sample gives what it lost and what it had at stake, and the loss is their ratio."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from edgetpu_pipeline.data.heads import Head
from edgetpu_pipeline.records.estimate import LossKind
from edgetpu_pipeline.runtime.decisions import first_of_batch

Answers = Sequence[np.ndarray]  # One sample's final outputs.
Reading = Callable[[np.ndarray], np.ndarray]

OWN_ACCURACY = 0.5  # A detector is right about this often, and can lose only what it had right.
LOWEST_THRESHOLD = 0.2  # Of those that an application would set on a detector's scores.
SLACK = 0.02  # Quantized probabilities stray a little.


class Measure(ABC):
    """The loss in one output, or in the boxes that several outputs describe together."""

    def __init__(self, head: Head, kind: LossKind) -> None:
        self.name, self.index, self.kind = head.name, head.index, kind
        self.outputs: tuple[int, ...] = (head.index,)
        # Why the source's answers on these samples could not show a loss, if that is so.
        self.blind_spot = ""
        self.looks_untrained = False

    @abstractmethod
    def tally(self, wanted: Answers, given: Answers) -> np.ndarray:
        """Two rows: what one sample lost, and what it had at stake. Each column, such as a class, counts the same."""

    def choice(self, wanted: Answers) -> int | None:
        """The class that the source gives to the whole sample, if it is a classifier."""
        return None


def points(totals: np.ndarray) -> np.ndarray:
    """The loss, from summed tallies on the last two axes."""
    lost, at_stake = totals[..., 0, :], totals[..., 1, :]
    return _shares(np.minimum(lost, at_stake), at_stake)


def sample_losses(measures: Sequence[Measure], wanted: Sequence[Answers], given: Sequence[Answers]) -> np.ndarray:
    """In points, with a row for each sample and a column for each measure. A column's mean is the loss on the set."""
    columns = []
    for measure in measures:
        tallies = np.array([measure.tally(*pair) for pair in zip(wanted, given, strict=True)])
        columns.append(_shares(tallies[:, 0], tallies[:, 1].mean(axis=0)))
    return np.array(columns).reshape(len(measures), len(wanted)).T


def _shares(lost: np.ndarray, at_stake: np.ndarray) -> np.ndarray:
    counts = at_stake > 0
    return 100 * (counts * lost / np.where(counts, at_stake, 1)).sum(axis=-1) / np.maximum(counts.sum(axis=-1), 1)


def rows_of(head: Head, output: np.ndarray) -> np.ndarray:
    """A row for each place: the one of a vector, a map's pixels, or a table's steps or anchors."""
    first = output if head.form == "other" else first_of_batch(output, head)
    return first.reshape(-1, first.shape[-1]).astype(np.float32, copy=False)


def row_energies(values: np.ndarray) -> np.ndarray:
    return np.square(values, dtype=np.float64).sum(axis=-1)


def are_probabilities(values: np.ndarray) -> bool:
    return bool(values.min() >= -SLACK and values.max() <= 1 + SLACK)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)
