"""Unrolls loops that run a fixed number of times, as recurrent layers do.

    x -> WHILE(cond, body) -> y      becomes      x -> body -> body -> ... -> y

Counters and indices become constants. A loop's list of results, which it rebuilds at each step, becomes one
concatenation.
"""

from collections.abc import Sequence
from dataclasses import replace

from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.importers.stacks import with_plain_stacks
from edgetpu_pipeline.importers.static_shapes import with_static_shapes
from edgetpu_pipeline.support import limits

MAX_STEPS = 256

_INDEX_TYPES = ("int32", "int64", "bool")


def unroll_loops(graph: Graph) -> Graph:
    """Longer loops, and those whose length depends on the data, stay."""
    while loop := next((op for op in graph.operators if op.kind == "WHILE"), None):
        unrolled = _unroll(graph, loop)
        if unrolled is None:
            break
        graph = with_plain_stacks(with_static_shapes(unrolled))
    return without_unused_subgraphs(graph)


def without_unused_subgraphs(graph: Graph) -> Graph:
    calls = any("subgraph" in option for op in graph.operators for option in op.options)
    if calls or not graph.envelope.subgraphs:
        return graph
    return graph.but(envelope=replace(graph.envelope, subgraphs=())).pruned().with_unique_names()


def _unroll(graph: Graph, loop: Operator) -> Graph | None:
    condition, body = (graph.envelope.subgraphs[loop.options[f"{p}_subgraph_index"] - 1] for p in ("cond", "body"))
    operators: list[Operator] = []
    state = loop.operands
    for step in range(MAX_STEPS + 1):
        (goes_on,) = _inline(condition, state, [], step)
        if not goes_on.is_constant:
            return None
        if not goes_on.values:
            return _in_place_of(graph, loop, operators, state)
        state = _inline(body, state, operators, step)
        subject = f"The model, with the loop in {loop.origin} unrolled,"
        limits.OPERATORS.check(len(graph.operators) + len(operators), subject)
    return None


def _inline(graph: Graph, arguments: Sequence[Tensor], operators: list[Operator], step: int) -> tuple[Tensor, ...]:
    """Append a copy of the graph's operators, leaving out those that only count. Returns its results."""
    copies = dict(zip(graph.inputs, arguments, strict=True))
    for op in graph.operators:
        copies |= {tensor: tensor.but(name=f"{tensor.name}/step_{step}") for tensor in op.outputs}
        copy = op.substitute(copies)
        if copy.computed_inputs or any(tensor.dtype not in _INDEX_TYPES for tensor in copy.outputs):
            operators.append(copy)
            continue
        values = Interpreter(Graph((), copy.outputs, (copy,)), "builtin")([])
        copies |= {old: Tensor.constant(copies[old].name, new) for old, new in zip(op.outputs, values, strict=True)}
    return tuple(copies.get(tensor, tensor) for tensor in graph.outputs)


def _in_place_of(graph: Graph, loop: Operator, operators: list[Operator], results: Sequence[Tensor]) -> Graph:
    ends = dict(zip(loop.outputs, results, strict=True))
    public = {new: new.but(name=old.name) for old, new in ends.items() if old in graph.outputs}
    return graph.splice({loop: operators}).substitute(ends).substitute(public).pruned()
