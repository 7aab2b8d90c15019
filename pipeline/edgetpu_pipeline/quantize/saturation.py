"""Finds where an activation's consumers saturate, since int8 levels out there are wasted.

A sigmoid is constant beyond 6.3, and a hard swish below -3. No pattern is matched: the pointwise operators that follow
a tensor are evaluated along a line, in whichever form they were written.
"""

import math
from collections.abc import Callable, Mapping, Set
from itertools import pairwise

import numpy as np

from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.graph.kernels import kernel_of, real_inputs, real_outputs
from edgetpu_pipeline.graph.kinds import JOINS, REARRANGING, SLICES, SPLITS
from edgetpu_pipeline.graph.layers import moves_values
from edgetpu_pipeline.graph.qparams import ACTIVATION_SPANS
from edgetpu_pipeline.quantize.observers import ActivationStatistics, Observations, Range

ChannelRanges = tuple[np.ndarray, np.ndarray]

EVERYTHING = (-math.inf, math.inf)

_LINE = np.sinh(np.arange(-1000, 1001) / 100)  # To ±11,000, spaced by 0.01 near zero and by 1 % further out.
_TOLERANCE = 2e-4
_LONGEST_FUNCTION = 32  # In operators. A longer chain would be followed again from each of its tensors.
_STRAY_PROBABILITY = 0.01  # The total probability that clipped logits may take from a softmax.

_MOVING = (*REARRANGING, *SLICES, *SPLITS, *JOINS)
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


class LiveRanges(dict[Tensor, Range]):
    """For each activation of a body, the range outside which its value makes no difference."""

    by_channel: dict[Tensor, ChannelRanges]  # Of the outputs that only the tail reads.

    def of_channels(self, tensor: Tensor) -> ChannelRanges:
        low, high = self.get(tensor, EVERYTHING)
        return self.by_channel.get(tensor) or (np.full(_channels(tensor), low), np.full(_channels(tensor), high))


def live_ranges(
    body: Graph, tail: Graph | None, observed: Observations, spans: Mapping[Tensor, Range] | None = None
) -> LiveRanges:
    """`spans` are the tensors' ranges, where they are known without being observed."""
    by_channel = dict(zip(body.outputs, _live_channels(tail), strict=True)) if tail else {}
    at_outputs = dict.fromkeys(body.outputs, EVERYTHING)
    at_outputs |= {y: (float(lows.min()), float(highs.max())) for y, (lows, highs) in by_channel.items() if y.size}
    live = LiveRanges(_LiveRangeAnalysis(body, at_outputs, observed, spans or {}, in_int8=True).ranges())
    live.by_channel = {y: ranges for y, ranges in by_channel.items() if not body.consumers(y)}
    return live


def _live_channels(tail: Graph) -> list[ChannelRanges]:
    """For each input of `tail`, the lowest and the highest value of each channel that makes a difference.

    A detector's tail joins boxes and scores and parts them again, so each channel is followed to where it is read.
    """
    analysis = _LiveRangeAnalysis(tail, dict.fromkeys(tail.outputs, EVERYTHING), {}, {}, in_int8=False)
    analysis.ranges()
    moves, holders = _trace_channels(tail)
    ends = _channel_ends(tail)
    lows, highs = np.full(ends[-1], math.inf), np.full(ends[-1], -math.inf)
    for tensor, numbers in holders.items():
        if tensor in tail.outputs or not moves.issuperset(tail.consumers(tensor)):
            low, high = analysis.live_range(tensor, ignoring=moves)
            lows[numbers], highs[numbers] = np.minimum(lows[numbers], low), np.maximum(highs[numbers], high)
    is_unread = lows > highs
    lows[is_unread], highs[is_unread] = EVERYTHING
    return [(lows[start:stop], highs[start:stop]) for start, stop in pairwise(ends)]


def _channels(tensor: Tensor) -> int:
    return tensor.shape[-1] if tensor.shape else 1


def _channel_ends(graph: Graph) -> np.ndarray:
    return np.cumsum([0, *map(_channels, graph.inputs)])


def _trace_channels(graph: Graph) -> tuple[set[Operator], dict[Tensor, np.ndarray]]:
    """The operators that only move the inputs' values, and the numbered channels that each result holds."""
    held = {x: np.arange(*ends) for x, ends in zip(graph.inputs, pairwise(_channel_ends(graph)), strict=True)}
    sources = [tensor for tensor in graph.inputs if tensor.is_float]
    reached, moves = set(sources), []
    for op in graph.operators:
        reads = {*real_inputs(op), *op.computed_inputs}
        if op.kind in _MOVING and op.activation == "NONE" and reads and reads <= reached:
            moves.append(op)
            reached.update(op.outputs)
    if moves:
        results = tuple(tensor for op in moves for tensor in op.outputs)
        feed = [np.broadcast_to(held[x].astype(x.dtype), x.shape or 1).reshape(x.shape).copy() for x in sources]
        moved = Interpreter(Graph(tuple(sources), results, tuple(moves)))(feed)
        held |= {x: np.flatnonzero(np.bincount(v.astype(int).ravel())) for x, v in zip(results, moved, strict=True)}
    return set(moves), held


def clip_saturated(observed: Observations, live: LiveRanges) -> Observations:
    return {tensor: _clipped(seen, *live.of_channels(tensor)) for tensor, seen in observed.items()}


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


def _clipped(seen: ActivationStatistics, lows: np.ndarray, highs: np.ndarray) -> ActivationStatistics:
    if (lows <= seen.lows).all() and (seen.highs <= highs).all():
        return seen
    low, high = max(lows.min(), min(seen.range[0], 0)), min(highs.max(), max(seen.range[1], 0))
    # Rounding the zero point shifts the range by up to half an LSB, and both ends must still saturate.
    slack = max(high - low, 0) / 500
    return seen.clipped(np.float32(lows - slack * (lows != 0)), np.float32(highs + slack * (highs != 0)))


class _LiveRangeAnalysis:
    """Propagates live ranges backwards through one graph."""

    def __init__(
        self,
        graph: Graph,
        at_outputs: dict[Tensor, Range],
        observed: Observations,
        spans: Mapping[Tensor, Range],
        in_int8: bool,
    ) -> None:
        self._spans = {tensor: seen.range for tensor, seen in observed.items()} | dict(spans)
        self._graph, self._at_outputs, self._observed, self._in_int8 = graph, at_outputs, observed, in_int8
        self._live: dict[Tensor, Range] = {}

    def ranges(self) -> dict[Tensor, Range]:
        computed = [tensor for op in self._graph.operators for tensor in real_outputs(op)]
        for tensor in reversed((*self._graph.inputs, *computed)):
            self._live[tensor] = self.live_range(tensor)
        return self._live

    def live_range(self, tensor: Tensor, ignoring: Set[Operator] = frozenset()) -> Range:
        curves, inside = self._follow(tensor)
        if not inside:
            return _union(self._wanted(tensor, ignoring))
        wanted = {end: self._wanted(end, inside | ignoring if end is tensor else inside) for end in curves}
        return _union([_changing_part(np.clip(curves[end], *_union(wanted[end]))) for end in curves if wanted[end]])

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

    def _wanted(self, tensor: Tensor, inside: Set[Operator]) -> list[Range]:
        """The range of `tensor` that matters to each of its readers, other than those `inside`."""
        wanted = [self._wanted_by(op, tensor) for op in self._graph.consumers(tensor) if op not in inside]
        return [*wanted, self._at_outputs[tensor]] if tensor in self._at_outputs else wanted

    def _wanted_by(self, op: Operator, tensor: Tensor) -> Range:
        if kernel_of(op).copies or moves_values(op):
            return _union([self._live[result] for result in real_outputs(op)])
        if op.kind == "ADD" and len(set(op.computed_inputs)) == 2:
            return self._wanted_by_sum(op, tensor)
        if op.kind == "SOFTMAX" and op.input(0) in self._observed:
            return _softmax_floor(self._observed[op.input(0)].rows, op.options["beta"]), math.inf
        return EVERYTHING

    def _wanted_by_sum(self, op: Operator, term: Tensor) -> Range:
        """In `relu6(x + branch)` with x from 0 to 6, the branch matters only from -6 to 6.

        Only the wider term is bounded, since the bound relies on the other's whole range.
        """
        if not all(x in self._spans for x in op.computed_inputs) or op.activation not in ACTIVATION_SPANS:
            return EVERYTHING
        other, wider = sorted(op.computed_inputs, key=lambda x: self._spans[x][1] - self._spans[x][0])
        if term is not wider:
            return EVERYTHING
        (floor, ceiling), (low, high) = ACTIVATION_SPANS[op.activation], self._live[op.output]
        (low, high), (least, most) = (max(low, floor), min(high, ceiling)), self._spans[other]
        return low - max(most, 0), high - min(least, 0)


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
