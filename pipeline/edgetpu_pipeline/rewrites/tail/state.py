"""Finds where a streaming model packs the parts of its next state, which would force them to share one scale."""

from collections.abc import Sequence

from edgetpu_pipeline.data.state import MOVING
from edgetpu_pipeline.graph import Graph, Operator
from edgetpu_pipeline.graph.kinds import JOINS
from edgetpu_pipeline.rewrites.region import maker
from edgetpu_pipeline.rewrites.tail.causes import Cause

STATE = Cause("tail-state", "Each part of the state keeps a scale of its own, and the tail joins them.", False)


def packing_operators(graph: Graph, state: Sequence[int]) -> list[Operator]:
    """`state` has the positions of the outputs that are fed back."""
    found, pending = [], [graph.outputs[at] for at in state]
    while pending:
        op = maker(pending.pop(), graph)
        joins = op is not None and op.kind in JOINS and len(op.computed_inputs) > 1
        if op and joins and all(after.kind in MOVING for after in graph.downstream([op])):
            found.append(op)
            pending += op.computed_inputs
    return found
