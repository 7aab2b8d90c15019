"""Chooses the post-training quantization (PTQ) methods for a model, by trying each on held-out calibration samples.

The search starts from plain min/max and adds one method at a time. The standard error of each difference tells a real
one from noise.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgetpu_pipeline.data.samples import Samples
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.quantize.candidates import Candidate, Candidates, Methods
from edgetpu_pipeline.quantize.gptq import Budget
from edgetpu_pipeline.quantize.objective import MOST_LOSS, Objective
from edgetpu_pipeline.quantize.scoring import Gain, Score
from edgetpu_pipeline.recipe.model import Effort
from edgetpu_pipeline.records.quantization import MethodChoice
from edgetpu_pipeline.support import progress

_FEWEST_TO_SPLIT = 10
_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 48

_STANDARD_ERRORS = 1.5
_MOST_LOSS_DB = 1.5  # Over all samples together. A larger loss means that a few samples are badly harmed.
_QUICK_FIT = Budget(samples=64, memory=512 << 20, patches_per_input=8, patch_values=2 << 20)
_THOROUGH_FIT = Budget(samples=128, memory=1024 << 20, patches_per_input=32, patch_values=8 << 20)

# To a detector, objects are the rare peaks, and kinds of object that calibration never saw reach higher still.
_DETECTORS_CLIPPING_WEIGHT = 12.0


def split_holdout(samples: Samples) -> tuple[Samples, Samples]:
    """The samples to calibrate on, and those held out. With too few to spare any, both are all of them.

    Both come in a seeded random order, so that the first few of either are a fair sample of a sorted folder.
    """
    order = np.random.default_rng(0).permutation(len(samples)).tolist()
    if len(samples) < _FEWEST_TO_SPLIT:
        return samples.subset(order), samples.subset(order)
    held_out = min(round(len(samples) * _HELD_OUT_SHARE), _MOST_HELD_OUT)
    return samples.subset(order[held_out:]), samples.subset(order[:held_out])


@dataclass(frozen=True)
class Trial:
    """A change to the methods kept so far.

    Few samples are held out, so a difference within their noise decides nothing. A method that helps most models is
    then kept, and one that `needs_proof` is dropped. A guard against events too rare to show in those samples may
    cost `allowed_loss_db`. `name` is stored in report.json.
    """

    name: str
    changes: dict[str, Any]
    needs_proof: bool = False
    allowed_loss_db: float = 0.0
    heeds_sqnr: bool = True  # Not so for a change that clips the background on purpose.
    above_loss: float | None = None  # A slow method is tried only if more points than this are still lost.

    def passes(self, gain: Gain) -> bool:
        margin = _STANDARD_ERRORS * gain.standard_error
        return gain.decibels > margin if self.needs_proof else gain.decibels > -margin - self.allowed_loss_db

    def verdict(self, tried: Score, best: Score, judged_on: str) -> tuple[bool, str]:
        """Whether to keep the change, and why."""
        change, gain = tried.loss_change_from(best), tried.gain_over(best)
        if change.is_clear:
            return change.points < 0, f"It {change} on {judged_on}; the SQNR changes by {gain}."
        if not self.heeds_sqnr:
            return True, f"It {change} on {judged_on}, which is within noise; it usually helps."
        kept = self.passes(gain)
        if kept and self.needs_proof and change.points > 0:
            return False, f"{gain} on {judged_on}, but it {change}."
        if kept and (loss := best.sqnr_db - tried.sqnr_db) > _MOST_LOSS_DB:
            return False, f"It lowers the total SQNR by {loss:.1f} dB, by harming a few of {judged_on}."
        return kept, _reason(gain, kept, judged_on)


_CHEAP = (
    Trial("bias correction", {"correct_bias": True}),
    Trial("flat clipping and headroom", {"clip_saturated": True, "headroom": True}, allowed_loss_db=0.5),
    Trial("channel equalization", {"centre": True, "equalization": 1.0, "use_spares": True}),
    Trial("range search", {"search_ranges": True}),
)
# It trades error in the background, which the SQNR mostly measures, for error in the objects.
_CONFIDENCE = Trial("confidence correction", {"correct_confidence": True}, allowed_loss_db=_MOST_LOSS_DB)
_HEADROOM = Trial("output headroom", {"headroom": True}, allowed_loss_db=0.5)
_ROTATION = Trial("rotation of residual streams", {"rotate": True})
_GPTQ = "layer fitting"
_FULL_NAMES = {
    "flat clipping and headroom": "clipping of saturated ranges, with headroom for the outputs",
    "channel equalization": "cross-layer equalization (CLE)",
    _GPTQ: "layer-wise reconstruction (GPTQ)",
}
ALL_CHEAP = {key: value for trial in (_ROTATION, *_CHEAP) for key, value in trial.changes.items()}


def trials(effort: Effort, objective: Objective, has_rare_logits: bool, has_streams: bool) -> list[Trial]:
    weight = _DETECTORS_CLIPPING_WEIGHT if objective.is_detection else 1.0
    if effort == "fast":
        changes = ALL_CHEAP | {"clipping_weight": weight}
        return [Trial("bias correction, clipping, equalization and range search", changes)]
    budget = replace(_THOROUGH_FIT if effort == "best" else _QUICK_FIT, compensates=not objective.fires_rarely)
    cheap, fit = list(_CHEAP), Trial(_GPTQ, {"gptq": budget})
    if objective.is_detection:
        # Equalization fills the ranges, so the search that leaves room for peaks must come with it.
        cheap[2:] = [
            Trial("range search", {"search_ranges": True, "clipping_weight": weight}, allowed_loss_db=_MOST_LOSS_DB),
            replace(cheap[2], changes=cheap[2].changes | {"search_ranges": True, "clipping_weight": weight}),
        ]
    corrects = has_rare_logits and objective.fires_rarely
    if corrects and objective.is_detection:
        cheap.append(Trial("box ranges", {"box_ranges": True}, heeds_sqnr=False))
    variants = [
        Trial("gentler equalization", {"equalization": 0.7}, needs_proof=True),
        Trial("narrower ranges", {"clipping_weight": weight / 4}, needs_proof=True),
        Trial("wider ranges", {"clipping_weight": weight * 4}, needs_proof=True),
    ]
    cheap = [_ROTATION, *cheap] if has_streams else cheap
    headroom = {"clip_by_loss": 2.0 if objective.fires_rarely else 1.25}
    by_loss = Trial("loss-aware clipping", headroom, allowed_loss_db=_MOST_LOSS_DB, above_loss=MOST_LOSS)
    return [*cheap, fit, by_loss, *(variants if effort == "best" else ()), *([_CONFIDENCE] if corrects else ())]


@dataclass(frozen=True)
class _Measured:
    methods: Methods
    candidate: Candidate
    score: Score

    def choice(self, name: str, kept: bool, reason: str) -> MethodChoice:
        return MethodChoice(method=name, kept=kept, reason=reason, sqnr=self.score.sqnr, loss=self.score.loss)


def select(
    candidates: Candidates, scorer: Callable[[Graph], Score], effort: Effort, objective: Objective, judged_on: str
) -> tuple[Methods, Candidate, tuple[MethodChoice, ...]]:
    """The methods kept, their result, and each decision. `judged_on` describes the scorer's samples, for the record."""

    def measure(methods: Methods) -> _Measured:
        candidate = candidates.make(methods)
        return _Measured(methods, candidate, scorer(candidate.graph))

    best = plain = measure(Methods())
    choices = []
    for trial in trials(effort, objective, bool(candidates.logits), bool(candidates.streams)):
        if trial.above_loss is not None and not (best.score.loss and best.score.loss.value > trial.above_loss):
            continue
        progress.announce(f"Trying {_FULL_NAMES.get(trial.name, trial.name)}")
        tried = measure(replace(best.methods, **trial.changes))
        kept, reason = trial.verdict(tried.score, best.score, judged_on)
        choices.append(tried.choice(trial.name, kept, reason))
        best = tried if kept else best
    change, gain = best.score.loss_change_from(plain.score), best.score.gain_over(plain.score)
    is_worse = change.points > 0 if change.is_clear or best.methods.box_ranges else gain.decibels <= 0
    if is_worse:
        return _back_to_min_max(plain, measure, choices, judged_on)
    reason = f"The methods kept gain {gain} over it on {judged_on}."
    if gain.decibels <= 0:
        reason = f"Together, the methods kept lose less on {judged_on}: their result {change}."
    return best.methods, best.candidate, (plain.choice("min/max", False, reason), *choices)


def _back_to_min_max(
    plain: _Measured, measure: Callable[[Methods], _Measured], choices: Sequence[MethodChoice], judged_on: str
) -> tuple[Methods, Candidate, tuple[MethodChoice, ...]]:
    """Headroom is still tried alone, since the held-out samples seldom show what it is for."""
    reason = f"No other candidate was closer to the float model on {judged_on}."
    dropped = (plain.choice("min/max", True, reason), *(each.model_copy(update={"kept": False}) for each in choices))
    guarded = measure(Methods(**_HEADROOM.changes))
    kept, reason = _HEADROOM.verdict(guarded.score, plain.score, judged_on)
    if not kept or guarded.score.sqnr_db == plain.score.sqnr_db:
        return plain.methods, plain.candidate, dropped
    return guarded.methods, guarded.candidate, (*dropped, guarded.choice(_HEADROOM.name, True, reason))


def without_gptq(choices: Sequence[MethodChoice], reason: str) -> tuple[MethodChoice, ...]:
    dropped = {"kept": False, "reason": reason}
    return tuple(choice.model_copy(update=dropped) if choice.method == _GPTQ else choice for choice in choices)


def _reason(gain: Gain, kept: bool, judged_on: str) -> str:
    if not (gain.decibels or gain.standard_error):
        return "It changes nothing in this model's outputs."
    if abs(gain.decibels) > _STANDARD_ERRORS * gain.standard_error:
        is_guard = kept and gain.decibels < 0
        return f"{gain} on {judged_on}{', a small price for keeping rare peaks' if is_guard else ''}."
    return f"{gain} on {judged_on}, which is within noise; it {'usually' if kept else 'seldom'} helps."
