"""Gives the terms of a recurrent cell's gates only the range that matters.

A gate saturates at a few units, but a loud frame can drive its input's term into the hundreds. One LSB of that term
would then span the whole gate. Beyond the range given here, the gate is saturated whatever the other term is.

    x -> FULLY_CONNECTED -> (±670, of which ±20 is kept) -> ADD(hidden term of ±12) -> ADD(bias) -> LOGISTIC
"""

import math

import numpy as np

from edgetpu_pipeline.graph import Graph, Operator, Quantization, Tensor
from edgetpu_pipeline.graph.kinds import RESHAPING, SLICES, SPLITS
from edgetpu_pipeline.records.rewrites import AppliedRewrite
from edgetpu_pipeline.rewrites.draft import Feeds
from edgetpu_pipeline.rewrites.engine import Rewritten, checked
from edgetpu_pipeline.rewrites.measure import channel_peaks

_REASON = "A recurrent gate saturates, so the terms of its sum keep only the range that can change it."
_SATURATED_AT = {"LOGISTIC": 6.25, "TANH": 3.125}  # From here on, the 8-bit result stays the same.
_WORTH_NARROWING = 1.5


def bound_gates(graph: Graph, feeds: Feeds) -> Rewritten:
    """The float values stay as they are. The ranges are set as learned ones are, for the quantizer to keep."""
    sums = [op for op in graph.operators if _is_sum(op) and len(op.computed_inputs) == 2]
    computed = dict.fromkeys(x for op in sums for x in (*op.computed_inputs, op.output) if graph.producer(x))
    peaks = {x: float(peak.max()) for x, peak in channel_peaks(graph, list(computed), feeds).items()}
    reaches: dict[Tensor, float] = {}
    for op in reversed(graph.operators):
        for y in op.outputs:
            needs = [_reach(y, reader, reaches, peaks) for reader in graph.consumers(y)]
            reaches[y] = math.inf if y in graph.outputs else max(needs, default=0.0)
    narrowed = {
        x: x.but(quantization=Quantization.covering(-reaches[x], reaches[x]))
        for x, peak in peaks.items()
        if x.dtype == "float32" and not x.quantization and 0 < reaches[x] * _WORTH_NARROWING < peak
    }
    layers = tuple(dict.fromkeys(op.origin for op in graph.operators if narrowed.keys() & op.outputs))
    return checked(graph, graph.substitute(narrowed), AppliedRewrite(name="gate-ranges", reason=_REASON, layers=layers))


def _is_sum(op: Operator) -> bool:
    return op.kind == "ADD" and op.activation == "NONE"


def _reach(x: Tensor, reader: Operator, reaches: dict[Tensor, float], peaks: dict[Tensor, float]) -> float:
    """The magnitude of `x` beyond which nothing changes for one of its readers."""
    after = max((reaches[y] for y in reader.outputs), default=math.inf)
    if reader.kind in (*RESHAPING, *SLICES, *SPLITS):
        return after
    other = next((each for each in reader.operands if each is not x), None)
    if not (_is_sum(reader) and other):
        return _SATURATED_AT.get(reader.kind, math.inf)
    if other.is_constant:
        return after + float(np.abs(other.values).max())
    # The bound relies on the other term's whole range, so only the wider of the two has one.
    return after + peaks[other] if peaks.get(other, math.inf) < peaks.get(x, 0) else math.inf
