"""Clips each activation where everything that reads it has stopped changing.

A sigmoid is flat beyond 6.3 and a hard swish below -3, so steps spent out there are wasted. No pattern is matched:
whatever pointwise operators follow a tensor are evaluated along a line, in whichever form they were written.
"""

import math
from collections.abc import Callable

import numpy as np

from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.quantize.kernels import kernel_of, real_outputs
from edgetpu_pipeline.quantize.observers import ActivationStatistics, Observations, Range

EVERYTHING = (-math.inf, math.inf)

_LINE = np.sinh(np.arange(-1000, 1001) / 100)  # To ±11,000, in steps of 0.01 near zero and of 1 % further out.
_TOLERANCE = 2e-4
_LONGEST_FUNCTION = 32  # In operators. A longer chain would be followed again from each of its tensors.
_STRAY_PROBABILITY = 0.01  # What the classes that are raised to the floor may take from a softmax, in all.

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


def live_ranges(body: Graph, tail: Graph | None, observed: Observations) -> dict[Tensor, Range]:
    """For each activation of `body`, the range outside which its value makes no difference."""
    at_outputs = dict.fromkeys(body.outputs, EVERYTHING)
    if tail:
        in_tail = _Walk(tail, dict.fromkeys(tail.outputs, EVERYTHING), {}, in_int8=False).ranges()
        at_outputs = {out: in_tail.get(read, EVERYTHING) for out, read in zip(body.outputs, tail.inputs, strict=True)}
    return _Walk(body, at_outputs, observed, in_int8=True).ranges()


def clip_flat(observed: Observations, live: dict[Tensor, Range]) -> Observations:
    return {tensor: _clipped(seen, live.get(tensor, EVERYTHING)) for tensor, seen in observed.items()}


def with_tamed_masks(graph: Graph, observed: Observations, live: dict[Tensor, Range]) -> Graph:
    """Cut an added constant, such as an attention mask of -1e9, down to what takes the sum to where it is flat."""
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
    # A whole zero point shifts the grid by up to half a step, and its ends must still lie where it is flat.
    slack = max(high - low, 0) / 500
    return seen.clipped(live[0] - slack if live[0] else 0, live[1] + slack if live[1] else 0)


class _Walk:
    """Goes backwards through one graph."""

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
                grid = kernel_of(op).output_grid if self._in_int8 else None
                curves[op.output] = grid.dequantize(grid.quantize(curve, "int8")) if grid else curve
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
    """A level so far below the winner, even in rows weaker than any that was seen, that logits under it are nil."""
    if beta <= 0 or len(logits) < 20:
        return -math.inf
    totals = np.sort(np.logaddexp.reduce(logits * beta, axis=1))
    weakest = totals[0] - (totals[len(totals) // 10] - totals[0])
    return float(weakest + math.log(_STRAY_PROBABILITY / logits.shape[1])) / beta
