"""Measures what a float model loses when only the tensors at its start are rounded to 8 bits."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from edgetpu_pipeline.graph import Builder, Graph, Operator, Quantization, Tensor
from edgetpu_pipeline.support.sqnr import energy, sqnr_db

Range = tuple[float, float]


def rounding_within(graph: Graph, ranges: Mapping[Tensor, Range]) -> Graph:
    """Whatever read one of these tensors reads it as 8 bits over its range would hold it."""
    builder, rounded = Builder("rounding"), {}
    for x, (low, high) in ranges.items():
        qparams = Quantization.covering(low, high)
        stored = builder.unary("QUANTIZE", x, Tensor(builder.name("stored"), x.shape, "int8", qparams))
        rounded[x] = builder.unary("DEQUANTIZE", stored, Tensor(builder.name("rounded"), x.shape))
    readers = [reading(op, rounded) for op in graph.operators]
    return graph.but(operators=(*builder.operators, *readers)).sorted()


def reading(op: Operator, others: Mapping[Tensor, Tensor]) -> Operator:
    """The operator with other tensors in place of those that it reads. What it writes stays."""
    return op.substitute({x: others[x] for x in op.operands if x in others})


def centred_sqnr(
    wanted: Iterable[Sequence[np.ndarray]], given: Iterable[Sequence[np.ndarray]], ignored: Collection[int] = ()
) -> float:
    """The SQNR of the worst output. Only what varies from sample to sample counts as signal."""
    outputs = enumerate(zip(zip(*wanted, strict=True), zip(*given, strict=True), strict=True))
    stacks = [(np.array(a, np.float64), np.array(b, np.float64)) for at, (a, b) in outputs if at not in ignored]
    return min(sqnr_db(energy(a - a.mean(axis=0)), energy(b - a)) for a, b in stacks)
