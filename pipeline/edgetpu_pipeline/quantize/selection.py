"""Decides which methods a model gets, by trying them in turn on held-out samples."""

from dataclasses import dataclass, replace
from typing import Any

from edgetpu_pipeline.quantize.candidates import Candidate, Candidates, Methods
from edgetpu_pipeline.quantize.gptq import Budget
from edgetpu_pipeline.quantize.scoring import Gain, HoldoutScorer, Score
from edgetpu_pipeline.recipe.model import Effort
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.records.quantization import MethodChoice
from edgetpu_pipeline.support import progress

_STANDARD_ERRORS = 1.5
_MOST_LOSS_DB = 1.5  # Over all samples together. More means that a few are harmed badly, which is not noise.
_QUICK_FIT = Budget(samples=64, memory=512 << 20, patches_per_input=8, patch_values=2 << 20)
_THOROUGH_FIT = Budget(samples=128, memory=1024 << 20, patches_per_input=32, patch_values=8 << 20)


@dataclass(frozen=True)
class Trial:
    """A change to the methods kept so far.

    A hold-out is small, so a difference within its noise decides nothing. A method that helps most models is then
    kept, and a `long_shot` is dropped. A guard against events too rare for a hold-out to show may cost `premium_db`.
    """

    name: str
    changes: dict[str, Any]
    long_shot: bool = False
    premium_db: float = 0.0

    def passes(self, gain: Gain) -> bool:
        margin = _STANDARD_ERRORS * gain.doubt
        return gain.decibels > margin if self.long_shot else gain.decibels > -margin - self.premium_db


_CHEAP = (
    Trial("bias correction", {"correct_bias": True}),
    Trial("flat clipping and headroom", {"clip_flat": True, "headroom": True}, premium_db=0.5),
    Trial("channel equalization", {"stretch": 1.0, "use_spares": True}),
    Trial("range search", {"search_ranges": True}),
)
_ALL_CHEAP = {key: value for trial in _CHEAP for key, value in trial.changes.items()}

TRIALS: dict[Effort, tuple[Trial, ...]] = {
    "fast": (Trial("bias correction, clipping, equalization and range search", _ALL_CHEAP),),
    "default": (*_CHEAP, Trial("layer fitting", {"fit": _QUICK_FIT})),
    "best": (
        *_CHEAP,
        Trial("layer fitting", {"fit": _THOROUGH_FIT}),
        Trial("gentler equalization", {"stretch": 0.7}, long_shot=True),
        Trial("narrower ranges", {"caution": 0.25}, long_shot=True),
        Trial("wider ranges", {"caution": 4.0}, long_shot=True),
    ),
}


@dataclass(frozen=True)
class _Measured:
    methods: Methods
    candidate: Candidate
    score: Score

    def choice(self, name: str, kept: bool, reason: str) -> MethodChoice:
        sqnr = Figure(value=round(self.score.sqnr_db, 2), unit="dB", provenance="cpu")
        return MethodChoice(method=name, kept=kept, reason=reason, sqnr=sqnr)


def select(
    candidates: Candidates, scorer: HoldoutScorer, effort: Effort, judged_on: str
) -> tuple[Candidate, tuple[MethodChoice, ...]]:
    """`judged_on` describes the scorer's samples, for the record."""

    def measure(methods: Methods) -> _Measured:
        candidate = candidates.make(methods)
        return _Measured(methods, candidate, scorer(candidate.graph))

    best = plain = measure(Methods())
    choices = []
    for trial in TRIALS[effort]:
        progress.announce(f"Trying {trial.name}")
        tried = measure(replace(best.methods, **trial.changes))
        gain = tried.score.gain_over(best.score)
        kept = trial.passes(gain)
        reason = _reason(gain, kept, judged_on)
        if kept and (loss := best.score.sqnr_db - tried.score.sqnr_db) > _MOST_LOSS_DB:
            kept, reason = False, f"It harms a few of {judged_on} so much that they lose {loss:.1f} dB in all."
        choices.append(tried.choice(trial.name, kept, reason))
        best = tried if kept else best
    overall = best.score.gain_over(plain.score)
    if overall.decibels <= 0:
        reason = f"No other candidate was closer to the float model on {judged_on}."
        dropped = (choice.model_copy(update={"kept": False}) for choice in choices)
        return plain.candidate, (plain.choice("min/max", True, reason), *dropped)
    reason = f"The methods kept gain {overall} over it on {judged_on}."
    return best.candidate, (plain.choice("min/max", False, reason), *choices)


def _reason(gain: Gain, kept: bool, judged_on: str) -> str:
    if not (gain.decibels or gain.doubt):
        return "It changes nothing in this model's outputs."
    if abs(gain.decibels) > _STANDARD_ERRORS * gain.doubt:
        is_premium = kept and gain.decibels < 0
        return f"{gain} on {judged_on}{', a small price for not clipping rare peaks' if is_premium else ''}."
    return f"{gain} on {judged_on}, which is within noise; it {'usually' if kept else 'seldom'} helps."
