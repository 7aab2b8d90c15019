"""Unrolls loops that run a fixed number of times, as recurrent layers do.

    x -> WHILE(cond, body) -> y      becomes      x -> body -> body -> ... -> y

Counters and indices become constants. A loop's list of results, which it rebuilds at each step, becomes one
concatenation.
"""

from collections.abc import Sequence
from dataclasses import replace

from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.importers.static_shapes import with_static_shapes
from edgetpu_pipeline.support import limits

MAX_STEPS = 256

_INDEX_TYPES = ("int32", "int64", "bool")

Rows = dict[Tensor, list[Tensor]]


def unroll_loops(graph: Graph) -> Graph:
    """Longer loops, and those whose length depends on the data, stay."""
    while loop := next((op for op in graph.operators if op.kind == "WHILE"), None):
        unrolled = _unroll(graph, loop)
        if unrolled is None:
            break
        graph = _with_plain_stacks(with_static_shapes(unrolled))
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


def _with_plain_stacks(graph: Graph) -> Graph:
    """Simplify how an unrolled loop collects its results.

    The converter writes "set row i" as CONCATENATION(SLICE(rows before), new row, SLICE(rows after)). After the last
    step, that is just the concatenation of each step's row.
    """
    rows: Rows = {}
    replacements: dict[Operator, list[Operator]] = {}
    for op in graph.operators:
        if op.kind == "SLICE" and (window := _row_window(op)) and (source := _rows_of(op.input(0), rows)):
            rows[op.output] = source[window]
        elif op.kind == "CONCATENATION" and op.options["axis"] == 0 and any(t in rows for t in op.operands):
            parts = [_rows_of(tensor, rows) for tensor in op.operands]
            if sum(map(len, parts)) == op.output.shape[0]:
                rows[op.output] = [row for part in parts for row in part]
                replacements[op] = [op.but(inputs=tuple(rows[op.output]))]
    return graph.splice(replacements).pruned()


def _row_window(op: Operator) -> slice | None:
    """The rows that a SLICE takes, if it takes them whole."""
    if op.input(0).shape[1:] != op.output.shape[1:] or not op.input(1).is_constant:
        return None
    start = int(op.input(1).values[0])
    return slice(start, start + op.output.shape[0])


def _rows_of(tensor: Tensor, rows: Rows) -> list[Tensor]:
    """The tensor as a list of single rows, or an empty list if it does not come apart."""
    if tensor in rows:
        return rows[tensor]
    if tensor.shape[0] == 1:
        return [tensor]
    if tensor.data is None or tensor.sparsity or (tensor.quantization and tensor.quantization.per_channel):
        return []
    return [tensor.but(shape=(1, *row.shape), data=row[None]) for row in tensor.data]
