"""Chooses each activation's range from its calibration statistics, more carefully than min/max does.

`live_ranges` finds where an activation's consumers saturate. A sigmoid is constant beyond 6.3 and a hard swish below
-3, so int8 levels out there are wasted. No pattern is matched: the pointwise operators that follow a tensor are
evaluated along a line, in whichever form they were written.

`least_error_range` searches for the range with the least mean squared error (MSE). A narrower range has a finer scale,
and a wider one clips less.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.kernels import kernel_of, real_outputs
from edgetpu_pipeline.quantize.observers import ActivationStatistics, Observations, Range

EVERYTHING = (-math.inf, math.inf)

_LINE = np.sinh(np.arange(-1000, 1001) / 100)  # To ±11,000, spaced by 0.01 near zero and by 1 % further out.
_TOLERANCE = 2e-4
_LONGEST_FUNCTION = 32  # In operators. A longer chain would be followed again from each of its tensors.
_STRAY_PROBABILITY = 0.01  # The total probability that clipped logits may take from a softmax.

_POINTWISE: dict[str, Callable[..., np.ndarray]] = {
    "NONE": lambda x: x,
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "RELU_N1_TO_1": lambda x: np.clip(x, -1, 1),
    "RELU_0_TO_1": lambda x: np.clip(x, 0, 1),
    "HARD_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "LOGISTIC": lambda x: (1 + np.tanh(x / 2)) / 2,
    "TANH": np.tanh,
    "ELU": lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
}

_SCALE_PER_DEVIATION = np.sqrt(6) / np.pi

_SHARES = 2.0 ** (np.arange(5, -20, -1) / 8)  # Of the observed range: from 1.5 down to 0.2.
_DECIDING = ("ARG_MAX", "ARG_MIN", "LOG_SOFTMAX", "LOGISTIC", "SOFTMAX", "TANH", "TOPK_V2")


def live_ranges(body: Graph, tail: Graph | None, observed: Observations) -> dict[Tensor, Range]:
    """For each activation of `body`, the range outside which its value makes no difference."""
    at_outputs = dict.fromkeys(body.outputs, EVERYTHING)
    if tail:
        in_tail = _LiveRangeAnalysis(tail, dict.fromkeys(tail.outputs, EVERYTHING), {}, in_int8=False).ranges()
        at_outputs = {out: in_tail.get(read, EVERYTHING) for out, read in zip(body.outputs, tail.inputs, strict=True)}
    return _LiveRangeAnalysis(body, at_outputs, observed, in_int8=True).ranges()


def clip_saturated(observed: Observations, live: dict[Tensor, Range]) -> Observations:
    return {tensor: _clipped(seen, live.get(tensor, EVERYTHING)) for tensor, seen in observed.items()}


def with_bounded_masks(graph: Graph, observed: Observations, live: dict[Tensor, Range]) -> Graph:
    """Reduces an added constant, such as an attention mask of -1e9, to the least that still saturates its consumers."""
    replacements = {}
    for op in graph.operators:
        if op.kind == "ADD" and len(op.computed_inputs) == 1 and (seen := observed.get(op.computed_inputs[0])):
            mask = next((tensor for tensor in op.operands if tensor.is_constant), None)
            least = live[op.output][0] - seen.range[1] - (seen.range[1] - seen.range[0]) / 4
            if mask and op.activation == "NONE" and mask.values.min() < least:
                replacements[op] = [op.substitute({mask: mask.but(data=np.maximum(mask.values, np.float32(least)))})]
    return graph.splice(replacements)


def _clipped(seen: ActivationStatistics, live: Range) -> ActivationStatistics:
    low, high = max(live[0], min(seen.range[0], 0)), min(live[1], max(seen.range[1], 0))
    if live[0] <= seen.range[0] and seen.range[1] <= live[1]:
        return seen
    # Rounding the zero point shifts the range by up to half an LSB, and both ends must still saturate.
    slack = max(high - low, 0) / 500
    return seen.clipped(live[0] - slack if live[0] else 0, live[1] + slack if live[1] else 0)


class _LiveRangeAnalysis:
    """Propagates live ranges backwards through one graph."""

    def __init__(self, graph: Graph, at_outputs: dict[Tensor, Range], observed: Observations, in_int8: bool) -> None:
        self._graph, self._at_outputs, self._observed, self._in_int8 = graph, at_outputs, observed, in_int8
        self._live: dict[Tensor, Range] = {}

    def ranges(self) -> dict[Tensor, Range]:
        computed = [tensor for op in self._graph.operators for tensor in real_outputs(op)]
        for tensor in reversed((*self._graph.inputs, *computed)):
            self._live[tensor] = self._live_range(tensor)
        return self._live

    def _live_range(self, tensor: Tensor) -> Range:
        curves, inside = self._follow(tensor)
        if not inside:
            return _union(self._wanted(tensor, inside))
        exits = [
            np.clip(curve, *_union(wanted)) for end, curve in curves.items() if (wanted := self._wanted(end, inside))
        ]
        return _union([_changing_part(curve) for curve in exits])

    def _follow(self, tensor: Tensor) -> tuple[dict[Tensor, np.ndarray], set[Operator]]:
        """The tensors that are pointwise functions of `tensor` alone, along the line, and the operators between."""
        inside: set[Operator] = set()
        curves, pending = {tensor: _LINE}, list(self._graph.consumers(tensor))
        while pending and len(inside) < _LONGEST_FUNCTION:
            op = pending.pop()
            if op in inside or op.kind not in _POINTWISE or op.activation not in _POINTWISE:
                continue
            operands = [curves.get(operand, _scalar(operand)) for operand in op.operands]
            if all(operand is not None for operand in operands):
                curve = _POINTWISE[op.activation](_POINTWISE[op.kind](*operands))
                qparams = kernel_of(op).output_qparams if self._in_int8 else None
                curves[op.output] = qparams.dequantize(qparams.quantize(curve, "int8")) if qparams else curve
                inside.add(op)
                pending.extend(self._graph.consumers(op.output))
        return curves, inside

    def _wanted(self, tensor: Tensor, inside: set[Operator]) -> list[Range]:
        """The range of `tensor` that matters to each of its readers, other than those `inside`."""
        wanted = [self._wanted_by(op) for op in self._graph.consumers(tensor) if op not in inside]
        return [*wanted, self._at_outputs[tensor]] if tensor in self._at_outputs else wanted

    def _wanted_by(self, op: Operator) -> Range:
        if kernel_of(op).copies:
            return _union([self._live[tensor] for tensor in real_outputs(op)])
        if op.kind == "SOFTMAX" and op.input(0) in self._observed:
            return _softmax_floor(self._observed[op.input(0)].rows, op.options["beta"]), math.inf
        return EVERYTHING


def _scalar(tensor: Tensor) -> float | None:
    is_uniform = tensor.is_constant and tensor.size and (tensor.values == tensor.values.flat[0]).all()
    return float(tensor.values.flat[0]) if is_uniform else None


def _union(ranges: list[Range]) -> Range:
    return (min(low for low, _ in ranges), max(high for _, high in ranges)) if ranges else EVERYTHING


def _changing_part(curve: np.ndarray) -> Range:
    tolerance = _TOLERANCE * min(float(np.ptp(curve)), 1)
    if not (tolerance and np.isfinite(curve).all()):
        return EVERYTHING
    first = int(np.argmax(np.abs(curve - curve[0]) > tolerance)) - 1
    last = int(np.argmax(np.abs(curve[::-1] - curve[-1]) > tolerance)) - 1
    return float(_LINE[first]) if first else -math.inf, float(_LINE[-1 - last]) if last else math.inf


def _softmax_floor(logits: np.ndarray, beta: float) -> float:
    """The logit below which a class gets a negligible probability, even in rows weaker than any observed."""
    if beta <= 0 or len(logits) < 20:
        return -math.inf
    totals = np.sort(np.logaddexp.reduce(logits * beta, axis=1))
    weakest = totals[0] - (totals[len(totals) // 10] - totals[0])
    return float(weakest + math.log(_STRAY_PROBABILITY / logits.shape[1])) / beta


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
        if (op := graph.producer(tensor)) and (kernel_of(op).shares_qparams or op.kind in _DECIDING):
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
