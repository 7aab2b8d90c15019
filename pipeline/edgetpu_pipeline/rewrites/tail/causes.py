"""Why an operator at the end of a model must leave the Edge TPU. All is judged by structure and values, not names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgetpu_pipeline.edgetpu.target.rules import judge
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.kinds import DETECTION_POSTPROCESS, JOINS
from edgetpu_pipeline.graph.qparams import span
from edgetpu_pipeline.rewrites.draft import Feeds
from edgetpu_pipeline.rewrites.measure import channel_peaks
from edgetpu_pipeline.rewrites.passes import legalizable
from edgetpu_pipeline.rewrites.region import ARITHMETIC, averages_bins, lineage, maker

_RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
# A rewrite could make these map, but they are cheap on the CPU, and 8 bits do not do them justice.
_BETTER_IN_FLOAT = frozenset({"EXP", "LOG", "POW", "SQRT", "TRANSPOSE", "RESHAPE", "GATHER", *_RESIZES})
_MIXED_RANGE_RATIO = 8  # The narrower part would be left with 5 bits or fewer.


@dataclass(frozen=True)
class Cause:
    """`is_head` says that the operator is part of a head, all of which is better off in float."""

    name: str
    reason: str
    is_head: bool


UNMAPPABLE = Cause("tail-unmappable", "The model ends in operators that do not map, so they go to the tail.", False)
BOX_DECODING = Cause("tail-box-decoding", "Decoding positions loses too much in 8 bits, so it goes to the tail.", True)
HEAD = Cause("tail-head", "Each level of the head keeps a scale of its own, and the tail joins them.", True)
MIXED_RANGES = Cause("tail-mixed-ranges", "Values of unlike ranges keep their own scales; the tail joins them.", True)
STATED = Cause("tail-stated", "The recipe keeps this layer on the host, with all that follows it.", False)
QUICKER = Cause("tail-quicker", "A frame is predicted to be quicker with the end of this layer on the host.", False)


def find_causes(
    graph: Graph, trailing: Sequence[Operator], target: Target, feeds: Feeds, closes_floats: bool
) -> dict[Operator, Cause]:
    in_float = [] if closes_floats else _left_in_float(graph, trailing)
    causes = dict.fromkeys((*in_float, *_unmappable(graph, trailing, target)), UNMAPPABLE)
    joins = [op for op in trailing if op.kind in JOINS and len(op.computed_inputs) > 1]
    # SSD's own operator decodes in float, and what feeds it loses nothing and is quicker on the Edge TPU.
    if not any(op.custom_code == DETECTION_POSTPROCESS for op in trailing):
        causes |= {op: HEAD for op in joins if _joins_levels(op, graph)}
    # TFLite 2.5 miscomputes it in int8.
    causes |= {op: UNMAPPABLE for op in trailing if op.kind == "LOG_SOFTMAX"}
    causes |= {op: MIXED_RANGES for op in trailing if _scales_unevenly(op)}
    causes |= {op: BOX_DECODING for op in trailing if averages_bins(op, graph) or _adds_positions(op)}
    settled = graph.downstream(op for op, cause in causes.items() if cause.is_head)
    return causes | dict.fromkeys(_mixing([op for op in joins if op not in settled], graph, feeds), MIXED_RANGES)


def _left_in_float(graph: Graph, trailing: Sequence[Operator]) -> list[Operator]:
    is_quantized = any(tensor.is_quantized for tensor in graph.inputs)
    return [op for op in trailing if is_quantized and any(x.is_float for x in (*op.computed_inputs, *op.outputs))]


def _unmappable(graph: Graph, trailing: Sequence[Operator], target: Target) -> list[Operator]:
    statuses = {op: judge(op, target, as_quantized=True).status for op in trailing}
    refused = [op for op in trailing if statuses[op] == "refused" or (statuses[op] == "unknown" and _enlarges(op))]
    mendable = legalizable(graph, target) if any(op.kind not in _BETTER_IN_FLOAT for op in refused) else frozenset()
    return [op for op in refused if op.kind in _BETTER_IN_FLOAT or op not in mendable]


def _enlarges(op: Operator) -> bool:
    return op.kind in _RESIZES and op.output.size > op.input(0).size


def _adds_positions(op: Operator) -> bool:
    """Arithmetic with a constant for each position, such as a grid or anchors, as against one for each channel."""
    if op.kind not in ARITHMETIC or len(op.computed_inputs) != 1:
        return False
    constant = next(tensor for tensor in op.operands if tensor.is_constant)
    return op.output.rank > 2 and any(size > 1 for size in constant.shape[:-1])


def _scales_unevenly(op: Operator) -> bool:
    """A product with factors far apart, such as the image's size for boxes and 1 for scores."""
    if op.kind not in ("MUL", "DIV") or len(op.computed_inputs) != 1:
        return False
    factors = np.abs(next(tensor for tensor in op.operands if tensor.is_constant).values)
    return bool(np.any((factors > 0) & (factors * _MIXED_RANGE_RATIO < factors.max())))


def _joins_levels(op: Operator, graph: Graph) -> bool:
    """Whether feature maps of several sizes are flattened and joined, as a detector's are."""
    firsts = [list(lineage(part, graph))[-1] for part in op.computed_inputs]
    maps = [first.shape for first in firsts if first.rank == 4]
    one_map_in_two_layouts = len({tuple(sorted(shape)) for shape in maps}) == 1
    return len({shape[1:3] for shape in maps}) > 1 and not one_map_in_two_layouts and op.output.rank > 2


def _mixing(joins: Sequence[Operator], graph: Graph, feeds: Feeds) -> Iterator[Operator]:
    parts = list(dict.fromkeys(part for op in joins for part in op.computed_inputs))
    measured = channel_peaks(graph, parts, feeds)
    for op in joins:
        peaks = [measured[part].max() if measured else _widest_value(part, graph) for part in op.computed_inputs]
        peaks = [peak for peak in peaks if 0 < peak < np.inf]
        joins_scores_with_others = len({_is_score(part, graph) for part in op.computed_inputs}) > 1
        if joins_scores_with_others or (peaks and max(peaks) > _MIXED_RANGE_RATIO * min(peaks)):
            yield op


def _widest_value(part: Tensor, graph: Graph) -> float:
    """The largest magnitude that the qparams of `part` and its sources allow. It is infinite in a float graph."""
    return min(max(map(abs, span(tensor))) for tensor in lineage(part, graph))


def _is_score(part: Tensor, graph: Graph) -> bool:
    op = maker(part, graph)
    return op is not None and op.kind in ("LOGISTIC", "SOFTMAX")
