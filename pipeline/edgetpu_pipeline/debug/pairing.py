"""Finds the float tensor that each quantized activation stands for, even in a file from another tool."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from edgetpu_pipeline.data.feeds import Feed
from edgetpu_pipeline.graph import Graph, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter

_VALUES_COMPARED = 4096


def activations(graph: Graph) -> list[Tensor]:
    """The inputs and results that hold real numbers."""
    results = (tensor for op in graph.operators if op.computed_inputs for tensor in op.outputs)
    return [tensor for tensor in (*graph.inputs, *results) if tensor.size and (tensor.is_float or tensor.is_quantized)]


def stored_feed(graph: Graph, feed: Feed) -> Feed:
    return tuple(tensor.stored(values) for tensor, values in zip(graph.inputs, feed, strict=True))


def pair_tensors(exact: Graph, quantized: Graph, feed: Feed) -> dict[Tensor, Tensor]:
    """From `quantized` to `exact`: by name and shape, and where names differ, by layer and by the values on `feed`."""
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
