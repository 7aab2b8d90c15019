"""Where two builds first part: in the source, and in the built model."""

import math
from collections.abc import Sequence
from itertools import zip_longest

from edgetpu_pipeline.commands.regress.baseline import OperatorPrint, SourceLayer
from edgetpu_pipeline.support.wording import counted, shape_text

# Differences within these are what another CPU's rounding gives. Those of weights are shares of a sketch's length.
_SAME_SOURCE_WEIGHTS = 0.001
_SAME_BUILT_WEIGHTS = 0.15
_SAME_SCALE = 1.25
_SAME_SQNR_DB = 3.0


def first_changed_in_source(before: Sequence[SourceLayer], after: Sequence[SourceLayer]) -> str | None:
    changed = [
        new or old
        for old, new in zip_longest(before, after)
        if not (old and new and _close(old.weights, new.weights, _SAME_SOURCE_WEIGHTS))
    ]
    if not changed:
        return None
    if len(before) != len(after):
        layers = counted(len(before), "layer")
        return f"The source had {layers} with weights, and has {len(after)}. They part at {changed[0].layer}."
    which = "" if len(changed) == 1 else "the first is "
    return (
        f"Weights changed in {len(changed)} of the source's {counted(len(after), 'layer')}: {which}{changed[0].layer}."
    )


def first_difference(before: Sequence[OperatorPrint], after: Sequence[OperatorPrint]) -> str | None:
    for index, (old, new) in enumerate(zip_longest(before, after)):
        if difference := _difference(old, new):
            return f"The built models part at operator {index}, {_named(new or old)}: {difference}."
    return None


def first_noisier(before: Sequence[OperatorPrint], after: Sequence[OperatorPrint]) -> str | None:
    """Goes by name, since an operator that was added moves all those after it."""
    earlier = dict(zip(_identities(before), before, strict=True))
    for identity, new in zip(_identities(after), after, strict=True):
        old = earlier.get(identity)
        if old and old.sqnr_db is not None and new.sqnr_db is not None and new.sqnr_db < old.sqnr_db - _SAME_SQNR_DB:
            return f"The error first grows at {_named(new)}: SQNR {old.sqnr_db} dB, now {new.sqnr_db} dB."
    return None


def first_new_on_cpu(before: Sequence[OperatorPrint], after: Sequence[OperatorPrint]) -> str | None:
    known = {identity for identity, old in zip(_identities(before), before, strict=True) if old.runs_on == "cpu"}
    for identity, new in zip(_identities(after), after, strict=True):
        if new.runs_on == "cpu" and identity not in known:
            return f"The first new operator on the CPU is {_named(new)}."
    return None


def _identities(operators: Sequence[OperatorPrint]) -> list[tuple[str, str, int]]:
    """One layer can become several operators of a kind, which are told apart by their order."""
    seen: dict[tuple[str, str], int] = {}
    identities = []
    for operator in operators:
        name = operator.layer, operator.kind
        seen[name] = seen.get(name, 0) + 1
        identities.append((*name, seen[name]))
    return identities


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
