"""Finds the range of least error: a narrower one has finer steps, and a wider one clips less."""

import numpy as np

from edgetpu_pipeline.graph import Graph, Tensor
from edgetpu_pipeline.quantize.kernels import kernel_of
from edgetpu_pipeline.quantize.observers import ActivationStatistics, Range
from edgetpu_pipeline.quantize.peaks import Peaks

_SHARES = 2.0 ** (np.arange(5, -20, -1) / 8)  # Of the range that was seen: from 1.5 down to 0.2.
_DECIDING = ("ARG_MAX", "ARG_MIN", "LOG_SOFTMAX", "LOGISTIC", "SOFTMAX", "TANH", "TOPK_V2")


def final_tensors(graph: Graph) -> set[Tensor]:
    """The outputs and their logits. Their rarest values are the answers, such as the winning class, and must stay."""
    found, pending = set(), list(graph.outputs)
    while pending:
        found.add(tensor := pending.pop())
        if (op := graph.producer(tensor)) and (kernel_of(op).shares_grid or op.kind in _DECIDING):
            pending.extend(source for source in op.computed_inputs if source not in found)
    return found


def least_error_range(seen: ActivationStatistics, caution: float, may_narrow: bool = True) -> Range:
    """`caution` multiplies the cost of clipping."""
    low, high = min(seen.range[0], 0.0), max(seen.range[1], 0.0)
    shares = _SHARES if may_narrow else _SHARES[_SHARES >= 1]
    lows, highs = low * shares, high * shares
    values = seen.rows.ravel()
    below = _clipping_errors(-values, -seen.lows, -lows, seen) if low else np.zeros(1)
    above = _clipping_errors(values, seen.highs, highs, seen) if high else np.zeros(1)
    rounding = ((highs[: len(above)] - lows[: len(below), None]) / 255) ** 2 / 12 * seen.rounded_share
    errors = rounding + caution * seen.clipping_cost * (below[:, None] + above)
    best_low, best_high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[best_low]), float(highs[best_high])


def _clipping_errors(
    sample: np.ndarray, peaks: np.ndarray, limits: np.ndarray, seen: ActivationStatistics
) -> np.ndarray:
    """The mean squared error of clipping at each limit. The sample knows the bulk, and the peaks the rarest values."""
    ordered = -np.sort(-sample[sample > float(limits[-1])]).astype(np.float64)
    clipped = np.searchsorted(-ordered, -limits)
    sums, squares = (np.concatenate(([0], np.cumsum(terms)))[clipped] for terms in (ordered, ordered * ordered))
    in_bulk = (squares - 2 * limits * sums + clipped * limits**2) / sample.size
    return np.maximum(in_bulk, Peaks.of(peaks).clipping_errors(limits) / (seen.batch_size * peaks.shape[1]))
