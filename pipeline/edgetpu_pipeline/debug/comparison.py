"""Runs a quantized graph beside its float reference, and pairs their activations layer by layer."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgetpu_pipeline.data.feeds import Feed
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter, usable_cores
from edgetpu_pipeline.graph.qparams import span
from edgetpu_pipeline.quantize.observers import Range
from edgetpu_pipeline.quantize.saturation import EVERYTHING, live_ranges

_VALUES_COMPARED = 4096


@dataclass(frozen=True)
class LayerValues:
    """One activation on one sample, in three forms."""

    tensor: Tensor
    exact: np.ndarray
    stored: np.ndarray  # What the integer kernels gave, with all the error that the layer inherits.
    alone: np.ndarray  # What its quantized weights give on exact inputs, before the result is rounded.
    live: Range  # Beyond this range its consumers saturate, so its value makes no difference.


class Comparison:
    """Both graphs take the same real values. `pairs` leads from each quantized result to its float tensor."""

    def __init__(self, exact: Graph, quantized: Graph, first_feed: Feed, tail: Graph | None = None) -> None:
        self.exact, self.quantized = exact, quantized
        paired = pair_tensors(exact, quantized, first_feed)
        self.live = live_ranges(exact, tail, {}, {x: span(tensor) for tensor, x in paired.items()})
        self.pairs = {
            tensor: paired[tensor]
            for op in quantized.operators
            for tensor in op.outputs
            if tensor in paired and not _only_changes_type(op)
        }
        shadows = {op.output: shadow for op in quantized.operators if (shadow := _shadow(op, paired))}
        self._alone = {tensor: shadows[tensor].output if tensor in shadows else x for tensor, x in self.pairs.items()}
        self._watched = tuple(dict.fromkeys((*self.pairs.values(), *self._alone.values())))
        watching = exact.but(operators=(*exact.operators, *shadows.values()), outputs=self._watched)
        self._run_exact = Interpreter(watching, threads=usable_cores())
        self._run_quantized = Interpreter(quantized.but(outputs=tuple(self.pairs)))

    def layers(self, feed: Feed) -> Iterator[LayerValues]:
        floats = dict(zip(self._watched, self._run_exact(stored_feed(self.exact, feed)), strict=True))
        integers = self._run_quantized(stored_feed(self.quantized, feed))
        for (tensor, exact), stored in zip(self.pairs.items(), integers, strict=True):
            yield LayerValues(
                tensor, floats[exact], stored, floats[self._alone[tensor]], self.live.get(exact, EVERYTHING)
            )


def _only_changes_type(op: Operator) -> bool:
    if op.kind != "QUANTIZE" or not (before := op.input(0).quantization) or not (after := op.output.quantization):
        return False
    return op.input(0).is_quantized and before.scales == after.scales


def _shadow(op: Operator, paired: Mapping[Tensor, Tensor]) -> Operator | None:
    """`op` in float, with its rounded weights, reading the float graph's own tensors."""
    weights = [tensor for tensor in op.operands if tensor.is_constant and tensor.is_quantized]
    if not weights or op.kind == "CUSTOM" or not all(x in paired for x in (*op.computed_inputs, *op.outputs)):
        return None
    floats = {tensor: Tensor.constant(tensor.name, tensor.values) for tensor in weights}
    results = {tensor: Tensor(f"{tensor.name} alone", tensor.shape) for tensor in op.outputs}
    return op.substitute({**paired, **floats, **results})


def activations(graph: Graph) -> list[Tensor]:
    """The inputs and results that hold real numbers."""
    results = (tensor for op in graph.operators if op.computed_inputs for tensor in op.outputs)
    return [tensor for tensor in (*graph.inputs, *results) if tensor.size and (tensor.is_float or tensor.is_quantized)]


def stored_feed(graph: Graph, feed: Feed) -> Feed:
    return tuple(tensor.stored(values) for tensor, values in zip(graph.inputs, feed, strict=True))


def pair_tensors(exact: Graph, quantized: Graph, feed: Feed) -> dict[Tensor, Tensor]:
    """Finds the float tensor that each quantized activation stands for, even in a file from another tool.

    Tensors are matched by name and shape, and where names differ, by layer and by their values on `feed`.
    """
    by_trait = defaultdict(list)
    for tensor in activations(exact):
        for trait in _traits(tensor, exact):
            by_trait[tensor.shape, trait].append(tensor)
    candidates: dict[Tensor, list[Tensor]] = {}
    for tensor in (tensor for tensor in activations(quantized) if tensor.is_quantized):
        named, *alike = (by_trait.get((tensor.shape, trait)) for trait in _traits(tensor, quantized))
        op = quantized.producer(tensor)
        requantized = candidates.get(op.input(0)) if op and op.kind == "QUANTIZE" else None
        if likeliest := next(filter(None, (named, requantized, *alike)), None):
            candidates[tensor] = likeliest
    if all(len(options) == 1 for options in candidates.values()):
        return {tensor: options[0] for tensor, options in candidates.items()}
    seen = _some_values(exact, feed) | _some_values(quantized, feed)
    return {tensor: _closest(options, seen[tensor], seen) for tensor, options in candidates.items()}


def _traits(tensor: Tensor, graph: Graph) -> list[tuple[object, ...]]:
    """What a tensor may share with its counterpart besides the shape, the most telling first."""
    if (op := graph.producer(tensor)) is None:
        return [("name", tensor.name), ("input", graph.inputs.index(tensor)), ()]
    return [("name", tensor.name), ("layer", op.origin, op.kind), ("kind", op.kind), ()]


def _some_values(graph: Graph, feed: Feed) -> dict[Tensor, np.ndarray]:
    tensors = activations(graph)
    arrays = Interpreter(graph.but(outputs=tuple(tensors)))(stored_feed(graph, feed))
    return {
        tensor: tensor.real(array.ravel()[np.random.default_rng(0).integers(tensor.size, size=_VALUES_COMPARED)])
        for tensor, array in zip(tensors, arrays, strict=True)
    }


def _closest(options: Sequence[Tensor], values: np.ndarray, seen: Mapping[Tensor, np.ndarray]) -> Tensor:
    return min(options, key=lambda option: float(np.abs(seen[option] - values).sum()))
