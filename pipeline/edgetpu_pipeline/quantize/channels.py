"""Finds the channels that can be multiplied by a factor of their own without changing the model's outputs.

A layer can put any positive factor on a channel that it writes, and take it off a channel that it reads. Between
layers, the factor passes through whatever commutes with it. Channels that are added together must have the same one.
"""

from collections.abc import Collection

import numpy as np

from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.kernels import real_inputs, real_outputs
from edgetpu_pipeline.graph.kinds import RESHAPING
from edgetpu_pipeline.graph.layers import layer_of

PINNED = 0

# ReLU6 does not commute with a factor, but it is harmless while the channel stays below 6: the caller sees to that.
_ACTIVATIONS = ("NONE", "RELU", "RELU6")
_CHANNELWISE = (
    *("AVERAGE_POOL_2D", "MAX_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
    *("RELU", "RELU6", "LEAKY_RELU", "PRELU", "ABS"),
)
_REDUCING = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
_COMBINING = ("ADD", "SUB", "MAXIMUM", "MINIMUM")


def channel_ties(graph: Graph, gates: Collection[Operator]) -> dict[Tensor, np.ndarray]:
    """A number for each channel of each activation. Equal numbers need equal factors, and `PINNED` a factor of 1.

    The caller promises to take the factors off again at the inputs of `gates`.
    """
    ties = _Ties()
    for tensor in graph.inputs:
        ties.numbers[tensor] = _pinned(tensor)
    for op in graph.operators:
        results = ties.through(op) if op.activation in _ACTIVATIONS else None
        if results is None and op not in gates and not layer_of(op):
            for tensor in real_inputs(op):
                ties.pin(tensor)
        ties.numbers.update(zip(op.outputs, results or map(_pinned, op.outputs), strict=True))
    for tensor in ties.numbers:
        if tensor in graph.outputs or tensor.quantization:
            ties.pin(tensor)
    return ties.resolved()


def _width(tensor: Tensor) -> int:
    return tensor.shape[-1] if tensor.shape else 1


def _pinned(tensor: Tensor) -> np.ndarray:
    return np.full(_width(tensor), PINNED)


class _Ties:
    """A union-find over channels."""

    def __init__(self) -> None:
        self.numbers: dict[Tensor, np.ndarray] = {}
        self._parents = [PINNED]

    def pin(self, tensor: Tensor) -> None:
        if tensor in self.numbers:
            self._tie(self.numbers[tensor], _pinned(tensor))

    def resolved(self) -> dict[Tensor, np.ndarray]:
        roots = np.array(self._parents)
        while (roots != roots[roots]).any():
            roots = roots[roots]
        return {tensor: roots[numbers] for tensor, numbers in self.numbers.items()}

    def through(self, op: Operator) -> list[np.ndarray] | None:
        """The numbers of the outputs' channels, if factors can pass through `op`."""
        if layer := layer_of(op):
            if layer.is_settled or layer.depth % _width(layer.input):
                self.pin(layer.input)
            return None if layer.is_settled else [self._new(layer.channels)]
        inputs = [tensor for tensor in real_inputs(op) if not tensor.is_constant]
        if not inputs or not real_outputs(op) or not all(tensor in self.numbers for tensor in inputs):
            return None
        if op.kind == "SPLIT" and op.input(0).is_constant and is_last_axis(op.input(0).values, inputs[0]):
            return np.split(self.numbers[inputs[0]], len(op.outputs))
        if op.kind in ("MUL", "CONCATENATION", *_COMBINING):
            numbers = self._through_several(op, inputs)
        else:
            numbers = self._through_one(op, inputs[0]) if len(op.computed_inputs) == 1 else None
        return None if numbers is None or len(numbers) != _width(op.output) else [numbers]

    def _through_several(self, op: Operator, inputs: list[Tensor]) -> np.ndarray | None:
        parts = [self.numbers[tensor] for tensor in inputs]
        if op.kind == "MUL":
            # One operand carries the factor: the feature map, rather than the gate that it is multiplied by.
            carrier, *others = sorted(inputs, key=lambda tensor: (not self.numbers[tensor].any(), -tensor.size))
            for other in others:
                self.pin(other)
            return self.numbers[carrier]
        if len(inputs) < len(op.operands):
            return None
        if op.kind == "CONCATENATION" and is_last_axis(op.options["axis"], op.output):
            return np.concatenate(parts)
        if any(len(part) != len(parts[0]) for part in parts):
            return None
        for part in parts[1:]:
            self._tie(parts[0], part)
        return parts[0]

    def _through_one(self, op: Operator, source: Tensor) -> np.ndarray | None:
        numbers = self.numbers[source]
        if op.kind in _CHANNELWISE or (op.kind in _REDUCING and not is_last_axis(op.input(1).values, source)):
            return numbers
        if op.kind in (*RESHAPING, "SPACE_TO_DEPTH"):
            return np.tile(numbers, _width(op.output) // len(numbers))
        if op.kind == "PAD":
            before, after = op.input(1).values[-1]
            return np.concatenate((self._new(before), numbers, self._new(after)))
        if op.kind == "SLICE":
            return numbers[op.input(1).values[-1] :][: _width(op.output)]
        return _sliced(op, numbers) if op.kind == "STRIDED_SLICE" else None

    def _new(self, count: int) -> np.ndarray:
        start = len(self._parents)
        self._parents.extend(range(start, start + count))
        return np.arange(start, start + count)

    def _root(self, number: int) -> int:
        while self._parents[number] != number:
            self._parents[number] = self._parents[self._parents[number]]
            number = self._parents[number]
        return number

    def _tie(self, a: np.ndarray, b: np.ndarray) -> None:
        for pair in zip(a.tolist(), b.tolist(), strict=True):
            lower, higher = sorted(map(self._root, pair))
            self._parents[higher] = lower


def is_last_axis(axes: np.ndarray | int, tensor: Tensor) -> bool:
    return bool((np.asarray(axes) % tensor.rank == tensor.rank - 1).any())


def _sliced(op: Operator, numbers: np.ndarray) -> np.ndarray | None:
    begin, end, strides = (op.input(position).values for position in (1, 2, 3))
    last = 1 << (op.input(0).rank - 1)
    unusual = op.options["ellipsis_mask"] or op.options["new_axis_mask"] or op.options["shrink_axis_mask"] & last
    if unusual or op.options.get("offset") or len(begin) != op.input(0).rank:
        return None
    start, stop = (
        None if op.options[mask] & last else at[-1] for mask, at in (("begin_mask", begin), ("end_mask", end))
    )
    return numbers[start : stop : strides[-1]]
