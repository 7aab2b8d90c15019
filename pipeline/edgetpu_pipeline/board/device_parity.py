"""Device parity: compares a device's outputs with the same int8 model's on this CPU, to catch a miscompilation.

The Edge TPU is not bit-exact, and two sets of CPU kernels also differ, by an amount that depends on the model.
So the bound is a multiple of the model's own spread between two kernel sets.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from edgetpu_pipeline.data.feeds import Feed
from edgetpu_pipeline.graph import Tensor, read_graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.graph.qparams import is_8_bit
from edgetpu_pipeline.records.base import Figure, Gate, Provenance
from edgetpu_pipeline.records.device import Parity

SAMPLES = 32
SPREAD_MULTIPLE = 3
FLOOR_LSB = 8.0
_LSB_IN_RANGE = 255
_RANKING = ("TOPK_V2", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "CUSTOM")


def measure_parity(
    model: bytes, feeds: Iterable[Feed], answers: Iterable[Feed], provenance: Provenance, limit: float | None
) -> tuple[Parity, ...]:
    """Each output's difference, averaged over the samples. This runs the model, so call it in a child process."""
    graph = read_graph(model)
    ranked = any(op.kind in _RANKING for op in graph.operators)
    usual, other = Interpreter(model, "builtin"), Interpreter(model, "xnnpack")
    differences, spreads = [], []
    for feed, answer in zip(feeds, answers, strict=False):
        expected = usual(feed)
        differences.append(_differences(graph.outputs, expected, answer, ranked))
        spreads.append(_differences(graph.outputs, expected, other(feed), ranked))
    parities = []
    for tensor, difference, spread in zip(graph.outputs, np.mean(differences, 0), np.mean(spreads, 0), strict=True):
        # The largest difference finds a local fault. It tells nothing where one LSB inside the model can move a
        # value anywhere: at the edge of a sharp mask, or after an arg-max. The mean serves there.
        use_mean = not is_8_bit(tensor) or SPREAD_MULTIPLE * spread[0] > _LSB_IN_RANGE / 2
        ours, cpus = float(difference[int(use_mean)]), float(spread[int(use_mean)])
        parities.append(
            Parity(
                output=graph.public_name(tensor),
                samples=len(differences),
                measure="mean" if use_mean else "largest",
                difference=Figure(value=round(ours, 2), unit="steps", provenance=provenance),
                cpu_spread=Figure(value=round(cpus, 2), unit="steps", provenance="cpu"),
                limit=limit or round(max(FLOOR_LSB, SPREAD_MULTIPLE * cpus), 2),
            )
        )
    return tuple(parities)


def parity_gate(parities: Sequence[Parity]) -> Gate:
    decidable = [parity for parity in parities if parity.limit < _LSB_IN_RANGE]
    if not decidable:
        message = "Device parity is not checked: no output could exceed its bound, which spans the whole range."
        return Gate(name="parity", status="not_checked", message=message, remedy="Set a lower gates.max_parity_steps.")
    worst = max(decidable, key=lambda parity: parity.difference.value / parity.limit)
    failed = worst.difference.value > worst.limit
    name = worst.output.partition(";")[0]  # The converter joins the names of all that it fused.
    remedy = (
        "A gap this wide suggests a miscompiled operator, or a runtime that misreads the model. "
        "`benchmark` looks for the operator. If the task metric holds all the same, raise gates.max_parity_steps."
    )
    return Gate(
        name="parity",
        status="failed" if failed else "passed",
        figure=worst.difference,
        limit=worst.limit,
        message=f"{name} is {worst.difference.value:g} LSB from the CPU's result, and the limit is {worst.limit:g}.",
        remedy=remedy if failed else "",
    )


def _differences(tensors: Sequence[Tensor], expected: Feed, actual: Feed, ranked: bool) -> list[tuple[float, float]]:
    return [_difference_in_lsb(*output, ranked) for output in zip(tensors, expected, actual, strict=True)]


def _difference_in_lsb(tensor: Tensor, expected: np.ndarray, actual: np.ndarray, ranked: bool) -> tuple[float, float]:
    """The largest difference and the mean one. For an output that is not 8-bit, one LSB is a 255th of its range."""
    if expected.shape != actual.shape or not np.isfinite(actual).all():
        return _LSB_IN_RANGE, _LSB_IN_RANGE
    wanted, got = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
    if ranked:  # Near ties may come in either order.
        wanted, got = np.sort(wanted), np.sort(got)
    span = max(wanted.max(), got.max(), 0) - min(wanted.min(), got.min(), 0)
    lsb = np.abs(wanted - got) * (1 if is_8_bit(tensor) or not span else _LSB_IN_RANGE / span)
    return float(lsb.max()), float(lsb.mean())
