"""One output's differences from the framework's, and the bound that they must keep. docs/parity.md derives it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgetpu_pipeline.data.heads import Head
from edgetpu_pipeline.evaluate.decisions import class_scores, decide
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.records.parity import OutputParity

_HALF_A_STEP = 0.5
_LEVELS = 255
_FLOAT_NOISE = 1e-4  # Of an output's magnitude. A step is never finer, however little the output varies.
_VALUES_FOR_A_STRAY = 10_000
_TOP = 5
_TIES, _TIED_SHARE = 3, 0.01


@dataclass(frozen=True)
class Answers:
    """One output over all samples: the framework's, ours, and, if the source rounds, ours without that rounding."""

    theirs: np.ndarray
    ours: np.ndarray
    unrounded: np.ndarray | None = None


def compare_output(answers: Answers, head: Head, step: float | None, *, is_selected: bool) -> OutputParity:
    """`is_selected` says that an arg-max or a top-k lies before the output, so that a tie may fall either way."""
    if head.decided:
        same = _percent(answers.ours == answers.theirs)
        return OutputParity(name=head.name, identical=same, **_bound_on_share(answers, _HALF_A_STEP))
    step = step or _step_of_range(answers.theirs)
    steps = np.abs(answers.ours - answers.theirs) / step
    if is_selected:
        bound = _bound_on_share(answers, _HALF_A_STEP * step)
    elif answers.unrounded is None:
        bound = _bound_on_largest(steps)
    else:
        limit = _HALF_A_STEP + _rounding_noise(answers, lambda difference: difference / step)
        bound = {"measure": "mean difference", "judged": _steps(steps.mean()), "limit": limit}
    return OutputParity(
        name=head.name,
        step=step,
        largest=_steps(steps.max()),
        mean=_steps(steps.mean()),
        identical=_percent(steps < _HALF_A_STEP),
        **_class_agreement(answers, head, step),
        **bound,
    )


def _step_of_range(values: np.ndarray) -> float:
    """The step that 8 bits would give a float output."""
    return max(float(np.ptp(values)) / _LEVELS, _FLOAT_NOISE * float(np.abs(values).max())) or 1.0


def _bound_on_largest(steps: np.ndarray) -> dict[str, Any]:
    """A steep spot, such as a softmax between two near-ties, can blow float noise up in a stray value."""
    strays = steps.size // _VALUES_FOR_A_STRAY
    largest = np.partition(steps, -1 - strays, axis=None)[-1 - strays]
    measure = "99.99th percentile" if strays else "largest difference"
    return {"measure": measure, "judged": _steps(largest), "limit": _HALF_A_STEP}


def _bound_on_share(answers: Answers, tolerance: float) -> dict[str, Any]:
    ties = _TIED_SHARE + _TIES / answers.theirs.size
    noise = _rounding_noise(answers, lambda difference: difference >= tolerance)
    differing = _percent(np.abs(answers.ours - answers.theirs) >= tolerance)
    return {"measure": "share that differs", "judged": differing, "limit": 100 * (ties + noise)}


def _rounding_noise(answers: Answers, measure: Callable[[np.ndarray], np.ndarray]) -> float:
    """How far apart two faithful roundings of one network may be.

    Each lies about as far from the unrounded network, so they lie at most twice that from each other. A fault moves
    only one of them, so the nearer is the yardstick. With few values, the two distances differ by chance.
    """
    if answers.unrounded is None:
        return 0.0
    nearer = min(float(measure(np.abs(side - answers.unrounded)).mean()) for side in (answers.ours, answers.theirs))
    return nearer * (2 + 4 / math.sqrt(answers.theirs.size))


def _class_agreement(answers: Answers, head: Head, step: float) -> dict[str, Figure]:
    if head.form == "other" or not (head.channels > 1 or head.gives_classes):
        return {}
    # Where the framework's best classes tie, as 8-bit scores often do, each of them is its answer.
    theirs = np.stack([class_scores(values, head) for values in answers.theirs])
    best = theirs >= theirs.max(axis=-1, keepdims=True) - step / 100
    chosen = np.stack([decide(values, head) for values in answers.ours])
    agreement = {"top_1": _percent(np.take_along_axis(best, chosen[..., np.newaxis], axis=-1))}
    if head.form == "vector" and head.channels > _TOP:
        ours = np.stack([class_scores(values, head) for values in answers.ours])
        first_five = np.argsort(-ours, axis=-1, kind="stable")[:, :_TOP]
        agreement["top_5"] = _percent(np.take_along_axis(best, first_five, axis=-1).any(axis=-1))
    return agreement


def _steps(value: float) -> Figure:
    return Figure(value=float(value), unit="steps", provenance="cpu")


def _percent(flags: np.ndarray | np.bool) -> Figure:
    return Figure(value=100 * float(flags.mean()), unit="%", provenance="cpu")
