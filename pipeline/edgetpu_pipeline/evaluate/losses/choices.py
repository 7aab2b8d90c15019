"""Losses of outputs that choose a class: once, at each step of a sequence, or at each pixel.

If the source's probabilities are well calibrated, a changed answer costs the probability of its own answer less that
of ours. A near-tie that flips then costs nearly nothing, as it does against labels.
"""

from collections.abc import Callable, Sequence

import numpy as np

from edgetpu_pipeline.data.heads import Head
from edgetpu_pipeline.evaluate.losses.base import Answers, Measure, softmax
from edgetpu_pipeline.records.estimate import LossKind

# From an output to its scores as logits, with a row for each choice and a column for each class.
Logits = Callable[[np.ndarray], np.ndarray]

_MANY_CLASSES, _FLAT_LOGITS = 100, 0.75
_RIVALS = 8
_DRAWS = 128
_SHIFT, _SHIFT_SAMPLES = 1.4, 20  # The shifts' deviation in logits, on a set of this size or less.
_HALF = np.random.default_rng(0).standard_normal((_DRAWS // 2, 2 * _RIVALS))
_JITTERS = np.concatenate([_HALF, -_HALF])


def smoothed_regret(wanted: np.ndarray, given: np.ndarray, samples: int) -> float:
    """What one choice costs, averaged over small shifts that are applied to both models' logits alike.

    Whether a sample flips depends on how near it happens to lie to a tie, so a few samples give a noisy mean. The
    shifts stand for similar samples that lie a little nearer or farther, and narrow as the set of `samples` grows, as
    the bandwidth of a kernel does.
    """
    best = np.argsort(-wanted, kind="stable")[:_RIVALS], np.argsort(-given, kind="stable")[:_RIVALS]
    rivals = list(dict.fromkeys(np.concatenate(best).tolist()))
    shifts = _SHIFT * min(1.0, _SHIFT_SAMPLES / samples) ** 0.25 * _JITTERS[:, : len(rivals)]
    chances = softmax(wanted)[rivals]
    shifted = chances * np.exp(shifts)
    shifted /= shifted.sum(axis=1, keepdims=True) + max(0.0, 1 - chances.sum())
    chosen = (given[rivals] + shifts).argmax(axis=1)
    own = (wanted[rivals] + shifts).argmax(axis=1)
    draws = np.arange(_DRAWS)
    return float((shifted[draws, own] - shifted[draws, chosen]).mean())


def sharpening(logits: np.ndarray) -> float:
    """The factor that makes the source at least halfway sure on average, for scores whose scale is not known."""
    halfway = (1 + 1 / logits.shape[-1]) / 2
    factors = 2 ** (np.arange(40) / 4)
    return float(next((f for f in factors if softmax(f * logits).max(axis=-1).mean() >= halfway), factors[-1]))


def look_untrained(scores: np.ndarray) -> bool:
    """Whether the scores of many classes are nearly flat, and the best stands out no more than it would in noise."""
    classes, spreads = scores.shape[1], scores.std(axis=1)
    if classes < _MANY_CLASSES or spreads.mean() > _FLAT_LOGITS:
        return False
    return bool((scores.max(axis=1) - scores.mean(axis=1)).mean() <= np.sqrt(2 * np.log(classes)) * spreads.mean())


class ClassLoss(Measure):
    """The expected drop in top-1."""

    def __init__(self, head: Head, logits: Logits, samples: int, looks_untrained: bool) -> None:
        super().__init__(head, "classes")
        self._logits, self._samples, self.looks_untrained = logits, samples, looks_untrained

    def tally(self, wanted: Answers, given: Answers) -> np.ndarray:
        own, ours = self._logits(wanted[self.index])[0], self._logits(given[self.index])[0]
        regret = smoothed_regret(own, ours, self._samples)
        return np.array([[regret], [1.0]])

    def choice(self, wanted: Answers) -> int:
        return int(self._logits(wanted[self.index])[0].argmax())


class SequenceLoss(Measure):
    """The expected drop in the share of steps that are right. Steps that both models leave blank do not count."""

    def __init__(self, head: Head, logits: Logits, answers: Sequence[Answers]) -> None:
        super().__init__(head, "sequence")
        self._logits = logits
        counts = np.bincount(np.concatenate([logits(each[head.index]).argmax(axis=1) for each in answers]))
        self._blank = int(counts.argmax()) if 2 * counts.max() > counts.sum() else -1

    def tally(self, wanted: Answers, given: Answers) -> np.ndarray:
        logits = self._logits(wanted[self.index])
        own, chosen = logits.argmax(axis=1), self._logits(given[self.index]).argmax(axis=1)
        at_stake = np.count_nonzero((own != self._blank) | (chosen != self._blank))
        return np.array([[_regrets(logits, own, chosen).sum()], [at_stake]])


class MaskLoss(Measure):
    """The expected drop in IoU: of the foreground for two classes, and else the mean over the source's classes."""

    def __init__(self, head: Head, logits: Logits) -> None:
        super().__init__(head, "mask")
        self._logits = logits

    def tally(self, wanted: Answers, given: Answers) -> np.ndarray:
        logits = self._logits(wanted[self.index])
        return _mask_tally(logits, self._logits(given[self.index]).argmax(axis=1))


class DecidedLoss(Measure):
    """For an output of class numbers. `scores` is the position, among the source's outputs, of what they came from.

    Without those, a changed answer is taken to cost half: between a tie, which costs nothing, and a certain answer.
    """

    def __init__(self, head: Head, kind: LossKind, scores: int | None = None, logits: Logits | None = None) -> None:
        super().__init__(head, kind)
        self._scores, self._logits = scores, logits

    def tally(self, wanted: Answers, given: Answers) -> np.ndarray:
        own, chosen = wanted[self.index].ravel(), given[self.index].ravel()
        if self._scores is None or self._logits is None:
            return np.array([[np.mean(own != chosen) / 2], [1.0]])
        logits = self._logits(wanted[self._scores])
        own, chosen = (np.clip(each.astype(np.intp), 0, logits.shape[1] - 1) for each in (own, chosen))
        if self.kind == "mask":
            return _mask_tally(logits, chosen)
        return np.array([[_regrets(logits, own, chosen).mean()], [1.0]])


def _regrets(logits: np.ndarray, own: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    regrets, changed = np.zeros(len(logits)), np.flatnonzero(own != chosen)
    chances, rows = softmax(logits[changed]), np.arange(len(changed))
    regrets[changed] = chances[rows, own[changed]] - chances[rows, chosen[changed]]
    return regrets


def _mask_tally(logits: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """A changed pixel harms both of its classes. A class's stake is the union of its expected and its chosen pixels."""
    classes, own, chances = logits.shape[1], logits.argmax(axis=1), softmax(logits)
    regrets = _regrets(logits, own, chosen)
    lost = np.bincount(own, regrets, classes) + np.bincount(chosen, regrets, classes)
    union = chances.sum(axis=0) + np.bincount(chosen, 1 - chances[np.arange(len(chosen)), chosen], classes)
    if classes == 2:
        return np.array([lost, union])[:, 1:]
    return np.array([lost, union * (np.bincount(own, minlength=classes) > 0)])
