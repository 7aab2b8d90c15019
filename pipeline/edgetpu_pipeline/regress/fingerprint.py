"""A few numbers for each operator, and the first operator at which two builds part.

A hash would not do: another CPU rounds a few weights the other way, and every hash would differ.
"""

import math
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from edgetpu_pipeline.graph.model import Graph, Operator
from edgetpu_pipeline.records.report import Report
from edgetpu_pipeline.regress.baseline import OperatorPrint
from edgetpu_pipeline.regress.readings import rounded
from edgetpu_pipeline.report.wording import shape_text

_SKETCH_LENGTH = 4
_SAME_WEIGHTS = 0.15  # Sketches this close, as a share of their length, differ by rounding alone.
_SAME_SCALE = 1.25
_SAME_SQNR_DB = 3.0


def fingerprint(report: Report, built: Graph) -> tuple[OperatorPrint, ...]:
    sqnr_db = {layer.tensor: round(layer.sqnr_db, 1) for layer in report.quantization.layers}
    return tuple(
        OperatorPrint(
            layer=placement.layer,
            kind=placement.kind,
            shape=placement.output_shape,
            runs_on=placement.runs_on,
            weights=sketch(_weights(operator)),
            scale=_scale(operator),
            sqnr_db=sqnr_db.get(operator.outputs[0].name),
        )
        for placement, operator in zip(report.mapping.operators, built.operators, strict=True)
    )


def sketch(values: np.ndarray) -> tuple[float, ...]:
    """Sums under fixed random signs. The distance between two sketches follows that between their values."""
    if not values.size:
        return ()
    # Unlike the newer generators, RandomState promises the same numbers in every NumPy release.
    signed = values * (2 * np.random.RandomState(0).randint(0, 2, values.size, np.int8) - 1)
    sums = (signed[start::_SKETCH_LENGTH].sum(dtype=np.float64) for start in range(_SKETCH_LENGTH))
    return tuple(rounded(float(total), 3) for total in sums)


def first_difference(before: Sequence[OperatorPrint], after: Sequence[OperatorPrint]) -> str | None:
    for index, (old, new) in enumerate(zip_longest(before, after)):
        if difference := _difference(old, new):
            return f"The builds part at operator {index}, {_named(new or old)}: {difference}."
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


def _weights(operator: Operator) -> np.ndarray:
    real = (t for t in operator.operands if t.is_constant and not t.sparsity and (t.is_quantized or t.is_float))
    values = np.concatenate([np.empty(0, np.float32), *(tensor.values.ravel() for tensor in real)])
    return values[np.isfinite(values)]


def _scale(operator: Operator) -> float | None:
    quantization = operator.outputs[0].quantization
    return rounded(quantization.scales[0], 3) if quantization else None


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
    if not _close(old.weights, new.weights):
        return "its weights changed"
    if old.scale and new.scale and not 1 / _SAME_SCALE <= new.scale / old.scale <= _SAME_SCALE:
        return f"its output's range is {new.scale / old.scale:.3g} times what it was"
    return None


def _close(old: Sequence[float], new: Sequence[float]) -> bool:
    return len(old) == len(new) and math.dist(old, new) <= _SAME_WEIGHTS * max(math.hypot(*old), math.hypot(*new))


def _named(operator: OperatorPrint) -> str:
    return f"{operator.layer} ({operator.kind})"
