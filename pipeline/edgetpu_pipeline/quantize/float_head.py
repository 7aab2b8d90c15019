"""Moves a small head to the float tail, where 8 bits would lose more than the accuracy gate allows.

    before:  body: ... -> small layers -> y
    after:   body: ...                        tail: small layers -> y

The last layers of a landmark model work on a few positions, so no pooling averages their rounding errors away. They
are also a tiny share of the work. The int8 body is cut as it is, and nothing is quantized again.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgetpu_pipeline.edgetpu.target.cycles import macs
from edgetpu_pipeline.graph import Graph, Operator
from edgetpu_pipeline.graph.layers import layer_of
from edgetpu_pipeline.quantize.candidates import Candidate
from edgetpu_pipeline.quantize.objective import Objective
from edgetpu_pipeline.quantize.scoring import HoldoutScorer
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.rewrites import AppliedRewrite
from edgetpu_pipeline.rewrites.repairs.dequantize import dequantize
from edgetpu_pipeline.rewrites.tail.split import crossing_tensors, cut
from edgetpu_pipeline.support.wording import amount, counted

_MOST_MACS = 12_000_000
_MOST_SHARE = 0.05  # Of the body's multiply-accumulates.
_MOST_VALUES = 32_768  # In a tensor that may have to cross the link, where bytes cost more than anything else.
_BUDGET_SHARES = (1 / 16, 1 / 4, 1)
_SAFE_SHARE = 0.5  # Of the limit, since a few held-out samples can understate the loss.
_REASON = "The last layers lose too much in 8 bits, and are small, so they go to the tail."


@dataclass(frozen=True)
class FloatHead:
    """`candidate` is the shorter body. `tail` has the head, and then all that the old tail had."""

    candidate: Candidate
    tail: Graph
    applied: AppliedRewrite
    notice: Notice
    worst_loss: float


def float_head(chosen: Candidate, objective: Objective, scorer: HoldoutScorer, limit: float) -> FloatHead | None:
    """The smallest head that brings the loss well within `limit`, or else the largest, if that halves it."""
    before = scorer.losses(chosen.graph, objective.ending)
    if not (before > limit).any():
        return None
    whole = _joined(chosen.reference, objective.ending.tail)
    poor = [whole.outputs[at] for index in np.flatnonzero(before > limit) for at in objective.measures[index].outputs]
    found, worst = None, int(before.argmax())
    for head in _heads(chosen.reference, whole.upstream(poor)):
        candidate, tail = _shortened(chosen, whole, head)
        after = scorer.losses(candidate.graph, replace(objective.ending, tail=tail))
        if after[worst] < before[worst] / 2:
            found = FloatHead(candidate, tail, *_described(whole, head, before[worst], after[worst]), after.max())
        if found and after[before > limit].max() < _SAFE_SHARE * limit:
            break
    return found


def _joined(body: Graph, tail: Graph | None) -> Graph:
    if tail is None:
        return body
    tail = tail.substitute(dict(zip(tail.inputs, body.outputs, strict=True)))
    envelope = replace(body.envelope, subgraphs=body.envelope.subgraphs or tail.envelope.subgraphs)
    return body.but(outputs=tail.outputs, operators=(*body.operators, *tail.operators), envelope=envelope)


def _heads(body: Graph, suspects: Collection[Operator]) -> Iterator[set[Operator]]:
    """Ever larger ends of the body, grown backwards through `suspects` as far as each budget goes."""
    most, head = min(_MOST_MACS, _MOST_SHARE * sum(map(macs, body.operators))), set[Operator]()
    for share in _BUDGET_SHARES:
        size = len(head)
        for op in reversed(body.operators):
            touches = any(y in body.outputs or head.intersection(body.consumers(y)) for y in op.outputs)
            is_small = all(x not in body.inputs and x.size <= _MOST_VALUES for x in op.computed_inputs)
            if op in suspects and op not in head and touches and is_small:
                grown = head | body.downstream([op])
                head = grown if sum(map(macs, grown)) <= share * most else head
        if len(head) > size and any(map(layer_of, head)):
            yield head


def _shortened(chosen: Candidate, whole: Graph, head: Collection[Operator]) -> tuple[Candidate, Graph]:
    staying = set(chosen.reference.operators).difference(head)
    moved = [op for op in whole.operators if op not in staying]
    reference, tail = cut(whole, set(moved))
    named = {tensor.name: tensor for op in chosen.graph.operators for tensor in op.outputs}
    ends = [named[tensor.name] for tensor in crossing_tensors(whole, moved)]
    renamed = {old: old.but(name=new.name) for old, new in zip(ends, reference.outputs, strict=True)}
    graph = chosen.graph.between(chosen.graph.inputs, ends).substitute(renamed).but(envelope=reference.envelope)
    return Candidate(graph.with_unique_names(), reference), dequantize(tail).with_unique_names()


def _described(whole: Graph, head: Collection[Operator], before: float, after: float) -> tuple[AppliedRewrite, Notice]:
    layers = [op for op in whole.operators if op in head and layer_of(op)]
    notice = Notice(
        code="head_in_float",
        message=f"The last {counted(len(layers), 'layer')} ({amount(sum(map(macs, layers)), 'MACs')}) run in float on "
        f"the host. On held-out samples, that lowers the estimated loss from {before:.1f} to {after:.1f} points.",
        remedy="To keep them on the Edge TPU, set `float_head = false` under [quantize].",
        level="info",
    )
    return AppliedRewrite(name="tail-float-head", reason=_REASON, layers=(layers[0].origin,)), notice
