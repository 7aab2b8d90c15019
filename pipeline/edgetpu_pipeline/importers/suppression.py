"""Ends a detector before its non-maximum suppression (NMS), where the Coral's runtime could not run that.

    head -> boxes, scores -> threshold -> NMS -> detections      becomes      head, or boxes and scores

The build then decodes the head like any other, and its runtime suppresses the boxes.
"""

from collections.abc import Collection, Sequence

from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.kinds import REARRANGING, SLICES, SPLITS, WEIGHTED
from edgetpu_pipeline.importers.checks import is_flex
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.support.wording import shape_text

NMS_CUT = "nms_cut"
_MOST_SETTINGS = 8  # A larger constant holds anchors or a grid.


def without_suppression(graph: Graph) -> Graph:
    """An NMS with static shapes and TFLite's own kernels stays, since the tail can run it."""
    suppressing = [op for op in graph.operators if "nonmaxsuppression" in op.label.replace("_", "").lower()]
    leading_to_it = graph.upstream(x for op in suppressing for x in op.operands)
    lost = graph.downstream([*suppressing, *(op for op in leading_to_it if op.kind == "WHERE")])
    if any(op.kind in WEIGHTED for op in lost) or not any(map(_cannot_run, lost)):
        return graph
    read = (x for op in graph.operators if op in lost for x in op.computed_inputs)
    ends = [x for x in dict.fromkeys(read) if x.is_float and graph.producer(x) not in (None, *lost)]
    kept = [y for y in graph.outputs if graph.producer(y) not in lost]
    if not ends:
        return graph
    return graph.but(outputs=tuple(dict.fromkeys((*head_of(ends, graph), *kept)))).pruned()


def head_of(ends: Sequence[Tensor], graph: Graph, allowed: Collection[Tensor] | None = None) -> Sequence[Tensor]:
    """The tensor that all `ends` were taken from, with no layer or box decoding between; otherwise `ends`."""
    frontier, found = set(ends), ends
    for op in reversed(graph.operators):
        if frontier.isdisjoint(op.outputs):
            continue
        if _decodes(op) or (found is not ends and op.kind not in REARRANGING):
            break
        frontier = frontier.difference(op.outputs).union(op.computed_inputs)
        only = next(iter(frontier)) if len(frontier) == 1 else None
        if only and only.rank == 3 and graph.producer(only) and (allowed is None or only in allowed):
            found = [only]
    parts = _parts(found[0], ends, graph) if found is not ends else []
    return parts if parts and (allowed is None or all(part in allowed for part in parts)) else found


def _parts(head: Tensor, ends: Sequence[Tensor], graph: Graph) -> list[Tensor]:
    """The boxes, scores and any more of a head with its fields first, if it is turned and divided so.

    Before an NMS, Ultralytics writes corners where such a head has centres. Boxes that stand apart may be either.
    """
    turn = graph.sole_consumer(head)
    if not turn or turn.kind != "TRANSPOSE" or head.shape[1] > head.shape[2]:
        return []
    cuts = [op for op in graph.consumers(turn.output) if op.kind in (*SLICES, *SPLITS)]
    parts = [y for op in cuts for y in op.outputs if y.size and (y in ends or graph.consumers(y))]
    return parts if len(parts) > 1 and sum(y.size for y in parts) == head.size else []


def suppression_notice(graph: Graph) -> Notice:
    outputs = ", ".join(f"{graph.public_name(y)} ({shape_text(y.shape)})" for y in graph.outputs)
    return Notice(
        code=NMS_CUT,
        message="The model ends in non-maximum suppression (NMS), which the Coral's runtime cannot run. "
        f"It was cut off, and the outputs are now {outputs}.",
        remedy="Where the build recognizes the boxes, coral_model.py suppresses them. Otherwise, do that in your code.",
    )


def _cannot_run(op: Operator) -> bool:
    return is_flex(op) or any(-1 in (y.shape_signature or ()) for y in op.outputs)


def _decodes(op: Operator) -> bool:
    has_table = any(x.is_constant and x.is_float and x.size > _MOST_SETTINGS for x in op.operands)
    return op.kind in (*WEIGHTED, "LOGISTIC", "SOFTMAX", "EXP") or has_table
