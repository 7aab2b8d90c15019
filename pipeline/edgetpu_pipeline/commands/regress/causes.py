"""Explains why a build differs from its baseline: which inputs changed, and which layer first shows it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, zip_longest

from edgetpu_pipeline.commands.regress.baseline import Baseline, OperatorPrint, SourceLayer
from edgetpu_pipeline.commands.regress.results import Check
from edgetpu_pipeline.support.wording import counted, listed, shape_text

_INPUT_WORDS = {
    "model": "The source model (its weights or its graph)",
    "calibration": "The calibration data",
    "evaluation": "The evaluation data or its labels",
}

# Another CPU's rounding gives differences up to these. Those of weights are relative to the length of their sketch.
_SAME_SOURCE_WEIGHTS = 0.001
_SAME_BUILT_WEIGHTS = 0.15
_SAME_SCALE = 1.25
_SAME_SQNR_DB = 3.0


def causes(baseline: Baseline, current: Baseline, failures: Sequence[Check]) -> tuple[str, ...]:
    changes = tuple(changed_inputs(baseline, current))
    places = tuple(filter(None, _differences(baseline, current)))
    if changes or not (places or any(check.status == "failed" for check in failures)):
        return (*changes, *places)
    unchanged = "The model, the data, the recipe and the tools' versions are the same"
    if places:
        return f"{unchanged}, which leaves the machine, or unreleased changes to the pipeline.", *places
    if all(check.baseline and check.baseline.device for check in failures):
        return (f"{unchanged}, and so is every layer. Look at the board: its load, heat, clock and USB link.",)
    return (f"{unchanged}, and so is every layer. Was the baseline edited, or made on another kind of machine?",)


def changed_inputs(baseline: Baseline, current: Baseline) -> Iterator[str]:
    for name, words in _INPUT_WORDS.items():
        if baseline.hashes.get(name) != current.hashes.get(name):
            yield f"{words} changed."
    yield from _changed_settings(baseline, current)
    for tool, old in baseline.tools.items():
        if (new := current.tools.get(tool, old)) != old:
            yield f"The version of {tool} went from {old} to {new}."


def _differences(baseline: Baseline, current: Baseline) -> Iterator[str | None]:
    in_source = _first_changed_in_source(baseline.source_layers, current.source_layers)
    yield in_source
    yield _changed_methods(baseline.methods, current.methods)
    # Other methods alter a built model from its first layer on, which would point away from the source's change.
    if not in_source or baseline.methods == current.methods:
        yield _first_difference(baseline.operators, current.operators)
    yield _first_new_on_cpu(baseline.operators, current.operators)
    yield _first_noisier(baseline.operators, current.operators)


def _changed_methods(old: Sequence[str], new: Sequence[str]) -> str | None:
    added, dropped = [name for name in new if name not in old], [name for name in old if name not in new]
    changes = [
        f"{verb} {listed(names, 6)}" for verb, names in (("now uses", added), ("no longer uses", dropped)) if names
    ]
    return f"Quantization {'; it '.join(changes)}." if changes else None


def _changed_settings(baseline: Baseline, current: Baseline) -> Iterator[str]:
    old, new = baseline.settings, current.settings
    for key in sorted(old | new):
        if old.get(key) != new.get(key):
            yield f"The recipe's {key} went from {old.get(key, 'its default')} to {new.get(key, 'its default')}."
    if old == new and baseline.hashes.get("recipe") != current.hashes.get("recipe"):
        yield "The recipe changed, in a file that it names or in a default."


def _first_changed_in_source(before: Sequence[SourceLayer], after: Sequence[SourceLayer]) -> str | None:
    changed = [
        new or old
        for old, new in zip_longest(before, after)
        if not (old and new and _close(old.weights, new.weights, _SAME_SOURCE_WEIGHTS))
    ]
    if not changed:
        return None
    if len(before) != len(after):
        layers = counted(len(before), "layer")
        return f"The source had {layers} with weights, and has {len(after)}. They first differ at {changed[0].layer}."
    which = "" if len(changed) == 1 else "the first is "
    return (
        f"Weights changed in {len(changed)} of the source's {counted(len(after), 'layer')}: {which}{changed[0].layer}."
    )


def _first_difference(before: Sequence[OperatorPrint], after: Sequence[OperatorPrint]) -> str | None:
    for index, (old, new) in enumerate(zip_longest(before, after)):
        if difference := _difference(old, new):
            return f"The built models first differ at operator {index}, {_named(new or old)}: {difference}."
    return None


def _first_noisier(before: Sequence[OperatorPrint], after: Sequence[OperatorPrint]) -> str | None:
    """Operators are matched by name, since an operator that was added moves all those after it."""
    earlier = _by_identity(before)
    for identity, new in _by_identity(after).items():
        old = earlier.get(identity)
        if old and old.sqnr_db is not None and new.sqnr_db is not None and new.sqnr_db < old.sqnr_db - _SAME_SQNR_DB:
            return f"The error first grows at {_named(new)}: SQNR {old.sqnr_db} dB, now {new.sqnr_db} dB."
    return None


def _first_new_on_cpu(before: Sequence[OperatorPrint], after: Sequence[OperatorPrint]) -> str | None:
    known = {identity for identity, old in _by_identity(before).items() if old.runs_on == "cpu"}
    for identity, new in _by_identity(after).items():
        if new.runs_on == "cpu" and identity not in known:
            return f"The first new operator on the CPU is {_named(new)}."
    return None


def _by_identity(operators: Sequence[OperatorPrint]) -> dict[tuple[str, str, int], OperatorPrint]:
    """One layer can become several operators of a kind, which are told apart by their order."""
    counters: defaultdict[tuple[str, str], Iterator[int]] = defaultdict(count)
    return {(op.layer, op.kind, next(counters[op.layer, op.kind])): op for op in operators}


def _difference(old: OperatorPrint | None, new: OperatorPrint | None) -> str | None:
    if old is None or new is None:
        return "it is new" if new else "it is gone"
    if old.kind != new.kind:
        return f"the baseline has {_named(old)} there"
    if old.shape != new.shape:
        return f"its output was {shape_text(old.shape)}, and is now {shape_text(new.shape)}"
    if old.runs_on != new.runs_on:
        return f"it now runs on the {'CPU' if new.runs_on == 'cpu' else 'Edge TPU'}"
    if not _close(old.weights, new.weights, _SAME_BUILT_WEIGHTS):
        return "its weights changed"
    if old.scale and new.scale and not 1 / _SAME_SCALE <= new.scale / old.scale <= _SAME_SCALE:
        return f"its output's range is {new.scale / old.scale:.3g} times what it was"
    return None


def _close(old: Sequence[float], new: Sequence[float], share: float) -> bool:
    return len(old) == len(new) and math.dist(old, new) <= share * max(math.hypot(*old), math.hypot(*new))


def _named(operator: OperatorPrint) -> str:
    return f"{operator.layer} ({operator.kind})"
