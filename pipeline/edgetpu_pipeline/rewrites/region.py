"""The end of a model: the operators that come after its last layers. Only these may go to the tail."""

from collections.abc import Iterator

import numpy as np

from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.kinds import KEEPING_VALUES, SLICES, SPLITS

ARITHMETIC = frozenset({"ADD", "SUB", "MUL", "DIV"})

_BIN_COUNTS = range(4, 65)
_PRODUCTS = frozenset({"CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL"})
_LAYERS = _PRODUCTS | {
    *("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "CONV_3D", "CONV_3D_TRANSPOSE", "SVDF", "LSTM", "RNN"),
    *(f"{direction}DIRECTIONAL_SEQUENCE_{cell}" for direction in ("UNI", "BI") for cell in ("LSTM", "RNN")),
}


def trailing_operators(graph: Graph) -> tuple[Operator, ...]:
    """The operators that no layer depends on, in order. A graph without layers has none."""
    layers = [op for op in graph.operators if is_layer(op, graph)]
    leading = graph.upstream(tensor for op in layers for tensor in op.outputs)
    return tuple(op for op in graph.operators if op not in leading) if layers else ()


def is_layer(op: Operator, graph: Graph) -> bool:
    """Whether an operator is heavy compute, which is what the Edge TPU is for."""
    if op.kind == "WHILE":  # A loop of layers, as against one that suppresses boxes.
        body = graph.envelope.subgraphs[op.options["body_subgraph_index"] - 1]
        return any(inner.kind in _LAYERS for inner in body.operators)
    return op.kind in _LAYERS and not averages_bins(op, graph)


def averages_bins(op: Operator, graph: Graph) -> bool:
    """A softmax times one vector is the mean of a distribution: box decoding (DFL), though written as a layer."""
    if op.kind not in _PRODUCTS or len(op.computed_inputs) != 1:
        return False
    weights = next(tensor for tensor in op.operands if tensor.is_constant)
    if weights.size not in _BIN_COUNTS:
        return False
    if np.allclose(weights.values.ravel(), np.arange(weights.size), atol=0.2):
        return True  # The bins' own numbers, which also shows where the softmax is spelled out in parts.
    softmax = maker(op.computed_inputs[0], graph)
    return softmax is not None and softmax.kind == "SOFTMAX" and weights.size == softmax.output.shape[-1]


def lineage(tensor: Tensor, graph: Graph) -> Iterator[Tensor]:
    """A tensor, then those that it was rearranged or sliced from."""
    yield tensor
    while (op := graph.producer(tensor)) and op.kind in (*KEEPING_VALUES, *SLICES, *SPLITS) and op.computed_inputs:
        tensor = op.computed_inputs[0]
        yield tensor


def maker(tensor: Tensor, graph: Graph) -> Operator | None:
    """The operator that computed a tensor's values, however they were moved about since."""
    *_, first = lineage(tensor, graph)
    return graph.producer(first)
