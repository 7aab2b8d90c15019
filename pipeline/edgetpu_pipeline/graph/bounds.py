"""Refuses a graph that is past the limits, before anything is computed or allocated for it."""

from collections.abc import Iterator, Sequence

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph.model import Graph
from edgetpu_pipeline.support import limits


def check_limits(graph: Graph, label: str = "The model") -> None:
    graphs = (graph, *graph.envelope.subgraphs)
    limits.SUBGRAPHS.check(len(graphs), label)
    limits.OPERATORS.check(sum(len(each.operators) for each in graphs), label)
    limits.TENSORS.check(sum(len(each.tensors) for each in graphs), label)
    for each in graphs:
        for tensor in each.tensors:
            limits.check_shape(tensor.shape, f"The tensor {tensor.name[:200]!r}")
    weights = (tensor.data for each in graphs for tensor in each.tensors if tensor.data is not None)
    limits.MODEL_SIZE.check(sum(data.nbytes for data in weights), f"{label}, with all its weights written out,")
    _check_calls(graphs, label)


def _check_calls(graphs: Sequence[Graph], label: str) -> None:
    """Loops and branches call subgraphs. One that calls itself nests without end."""
    callees = [set(_called_by(graph)) for graph in graphs]
    if any(not 0 <= index < len(graphs) for called in callees for index in called):
        raise InputError(f"{label} is damaged: it calls a subgraph that it does not hold.", "Export it again.")
    level, depth = set(range(len(graphs))), 0
    while level := {index for caller in level for index in callees[caller]}:
        depth += 1
        limits.NESTING.check(depth, f"{label}, with its subgraphs,")


def _called_by(graph: Graph) -> Iterator[int]:
    for op in graph.operators:
        yield from (index for name, index in op.options.items() if "subgraph" in name and isinstance(index, int))
