"""Counts the classes of a detector that chooses its best boxes itself, and so gives class numbers and not scores."""

from collections.abc import Iterator

import numpy as np

from edgetpu_pipeline.detection.evidence import OutputEvidence
from edgetpu_pipeline.graph import Graph, Operator
from edgetpu_pipeline.rewrites.region import maker

CHOOSING = ("TOPK_V2", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")


def chosen_classes(evidence: OutputEvidence, rows: np.ndarray) -> int:
    """Return 0 unless the graph shows one count, and the rows' class numbers fit it."""
    graph = evidence.graph
    counts = set(_counts(graph))
    ranked = [op.input(0) for op in graph.operators if op.kind == "TOPK_V2"]
    if not counts and ranked and evidence.strides(ranked[0].size):
        counts = {1}  # With one score for each cell, a converter leaves no maximum to be found.
    count = counts.pop() if len(counts) == 1 else 0
    return count if np.rint(rows[..., 5]).max(initial=0) < count else 0


def _counts(graph: Graph) -> Iterator[int]:
    """A candidate is ranked by the best of its class scores, and an arg-max over them may name its class."""
    for op in graph.operators:
        if op.kind == "ARG_MAX":
            yield _reduced(op)
        elif op.kind in CHOOSING:
            best = maker(op.input(0 if op.kind == "TOPK_V2" else 1), graph)
            if best and best.kind == "REDUCE_MAX":
                yield _reduced(best)


def _reduced(op: Operator) -> int:
    return op.input(0).size // max(op.output.size, 1)
