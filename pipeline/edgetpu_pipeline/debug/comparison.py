"""Runs a float graph and its quantized form side by side, layer by layer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from edgetpu_pipeline.data.feeds import Feed
from edgetpu_pipeline.debug.pairing import pair_tensors, stored_feed
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter, usable_cores
from edgetpu_pipeline.quantize.flat import EVERYTHING, live_ranges
from edgetpu_pipeline.quantize.observers import Range


@dataclass(frozen=True)
class LayerValues:
    """One activation on one sample, in three forms."""

    tensor: Tensor
    exact: np.ndarray
    stored: np.ndarray  # What the integer kernels gave, with all the error that the layer inherits.
    alone: np.ndarray  # What its quantized weights give on exact inputs, before the result is rounded.
    live: Range  # Beyond this, all that reads it is flat, and its value makes no difference.


class Comparison:
    """Both graphs take the same real values. `pairs` leads from each quantized result to its float tensor."""

    def __init__(self, exact: Graph, quantized: Graph, first_feed: Feed, tail: Graph | None = None) -> None:
        self.exact, self.quantized = exact, quantized
        self._live = live_ranges(exact, tail, {})
        paired = pair_tensors(exact, quantized, first_feed)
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
                tensor, floats[exact], stored, floats[self._alone[tensor]], self._live.get(exact, EVERYTHING)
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
