"""Simplifies how an unrolled loop collects its results.

The converter writes "set row i" as CONCATENATION(SLICE(rows before), new row, SLICE(rows after)). After the last step,
that is just the concatenation of each step's row.
"""

from edgetpu_pipeline.graph import Graph, Operator, Tensor

Rows = dict[Tensor, list[Tensor]]


def with_plain_stacks(graph: Graph) -> Graph:
    rows: Rows = {}
    restated: dict[Operator, list[Operator]] = {}
    for op in graph.operators:
        if op.kind == "SLICE" and (window := _row_window(op)) and (source := _rows_of(op.input(0), rows)):
            rows[op.output] = source[window]
        elif op.kind == "CONCATENATION" and op.options["axis"] == 0 and any(t in rows for t in op.operands):
            parts = [_rows_of(tensor, rows) for tensor in op.operands]
            if sum(map(len, parts)) == op.output.shape[0]:
                rows[op.output] = [row for part in parts for row in part]
                restated[op] = [op.but(inputs=tuple(rows[op.output]))]
    return graph.splice(restated).pruned()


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
