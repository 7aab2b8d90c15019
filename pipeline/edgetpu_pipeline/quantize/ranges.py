"""Chooses each activation's range from its calibration statistics, more carefully than min/max does.

`least_error_range` searches for the range with the least mean squared error (MSE). A narrower range has a finer scale,
and a wider one clips less.
"""

from dataclasses import dataclass

import numpy as np

from edgetpu_pipeline.graph import Graph, Tensor
from edgetpu_pipeline.graph.kernels import kernel_of
from edgetpu_pipeline.graph.layers import moves_values
from edgetpu_pipeline.quantize.observers import ActivationStatistics, Range

_SCALE_PER_DEVIATION = np.sqrt(6) / np.pi

_SHARES = 2.0 ** (np.arange(5, -20, -1) / 8)  # Of the observed range: from 1.5 down to 0.2.
_DECIDING = ("ARG_MAX", "ARG_MIN", "LOG_SOFTMAX", "LOGISTIC", "SOFTMAX", "TANH", "TOPK_V2")


@dataclass(frozen=True)
class Peaks:
    """Predicts each channel's maximum on unseen samples. For the minimum, negate the values.

    A range that fits the calibration samples can be far too tight for the next ones. This is worst where a channel has
    few values and fires for few images, as in a classifier's last layers, where those rare values decide the answer.
    Maxima follow an extreme-value (Gumbel) distribution, whose tail gives the cost of clipping at any level.
    """

    mode: np.ndarray
    spread: np.ndarray
    ceiling: np.ndarray  # A channel or tensor that reaches the same peak twice is taken to be bounded there.

    @classmethod
    def of(cls, peaks: np.ndarray) -> "Peaks":
        """`peaks` has a row for each batch."""
        peaks = peaks.astype(np.float64)
        highest, spread = peaks.max(0), peaks.std(0) * _SCALE_PER_DEVIATION
        is_bounded = ((peaks == highest).sum(0) > 1) | (spread == 0)
        overall = highest.max() if (peaks.max(1) == highest.max()).sum() > 1 else np.inf
        return cls(peaks.mean(0) - np.euler_gamma * spread, spread + 1e-300, np.where(is_bounded, highest, overall))

    def clipping_errors(self, limits: np.ndarray) -> np.ndarray:
        """For each limit, the squared error that clipping there is expected to cause in one batch."""
        excess = self.mode - limits[:, None]
        tail = 2 * self.spread**2 * np.exp(np.maximum(np.minimum(excess, 0), -50 * self.spread) / self.spread)
        excess = np.maximum(excess, 0)
        errors = tail + excess * (excess + 2 * self.spread)
        return np.minimum(errors, np.maximum(self.ceiling - limits[:, None], 0) ** 2).sum(1)

    def reach(self, values: float, clipping_cost: float) -> np.ndarray:
        """The best limit for each channel if it had its own scale. `values` is their number in a batch."""
        level = np.abs(self.mode) + 4 * self.spread
        balance = 12 * 255**2 * clipping_cost * self.spread / (values * level)
        return np.minimum(self.mode + self.spread * np.log(np.maximum(balance, 1)), self.ceiling)


def final_tensors(graph: Graph) -> set[Tensor]:
    """The outputs and their logits. Their rarest values, such as the winning class's, must not be clipped."""
    found, pending = set(), list(graph.outputs)
    while pending:
        found.add(tensor := pending.pop())
        if (op := graph.producer(tensor)) and (
            kernel_of(op).shares_qparams or op.kind in _DECIDING or moves_values(op)
        ):
            pending.extend(source for source in op.computed_inputs if source not in found)
    return found


def least_error_range(seen: ActivationStatistics, clipping_weight: float, may_narrow: bool = True) -> Range:
    """`clipping_weight` multiplies the cost of clipping."""
    low, high = min(seen.range[0], 0.0), max(seen.range[1], 0.0)
    shares = _SHARES if may_narrow else _SHARES[_SHARES >= 1]
    lows, highs = low * shares, high * shares
    values = seen.rows.ravel()
    below = _clipping_errors(-values, -seen.lows, -lows, seen) if low else np.zeros(1)
    above = _clipping_errors(values, seen.highs, highs, seen) if high else np.zeros(1)
    rounding = ((highs[: len(above)] - lows[: len(below), None]) / 255) ** 2 / 12 * seen.rounded_share
    errors = rounding + clipping_weight * seen.clipping_cost * (below[:, None] + above)
    best_low, best_high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[best_low]), float(highs[best_high])


def _clipping_errors(
    sample: np.ndarray, peaks: np.ndarray, limits: np.ndarray, seen: ActivationStatistics
) -> np.ndarray:
    """The MSE of clipping at each limit. `sample` estimates it for common values, and `peaks` for rare ones."""
    ordered = -np.sort(-sample[sample > float(limits[-1])]).astype(np.float64)
    clipped = np.searchsorted(-ordered, -limits)
    sums, squares = (np.concatenate(([0], np.cumsum(terms)))[clipped] for terms in (ordered, ordered * ordered))
    in_bulk = (squares - 2 * limits * sums + clipped * limits**2) / sample.size
    return np.maximum(in_bulk, Peaks.of(peaks).clipping_errors(limits) / (seen.batch_size * peaks.shape[1]))
