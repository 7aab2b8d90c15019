"""Cuts a model in two: a body for the Edge TPU, and a float tail that turns its outputs into the source's.

before:  ... -> CONV_2D -> RESHAPE -> CONCATENATION -> box decoding -> y
body:    ... -> CONV_2D
tail:    RESHAPE -> CONCATENATION -> box decoding -> y
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from edgetpu_pipeline.edgetpu.target.checks.layout import is_large_and_flat
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Builder, Envelope, Graph, Operator, Tensor
from edgetpu_pipeline.graph.kinds import JOINS, KEEPING_VALUES, SLICES, SPLITS
from edgetpu_pipeline.graph.layer_names import operators_named
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.mapping import HostName
from edgetpu_pipeline.records.rewrites import AppliedRewrite
from edgetpu_pipeline.rewrites.axes import as_feature_map
from edgetpu_pipeline.rewrites.draft import Feeds
from edgetpu_pipeline.rewrites.region import ARITHMETIC, is_layer, trailing_operators
from edgetpu_pipeline.rewrites.repairs.dequantize import dequantize
from edgetpu_pipeline.rewrites.tail.causes import MIXED_RANGES, QUICKER, STATED, Cause, find_causes
from edgetpu_pipeline.rewrites.tail.cheapest import cheapest_cut
from edgetpu_pipeline.rewrites.tail.narrow_channels import widen_narrow_channels
from edgetpu_pipeline.rewrites.tail.state import STATE, packing_operators

_HEAD_KINDS = {*KEEPING_VALUES, *SLICES, *SPLITS, *JOINS, "LOGISTIC", "SOFTMAX", "TANH"}
_CONTROL_FLOW = ("WHILE", "IF", "CALL_ONCE")


@dataclass(frozen=True)
class Split:
    """The tail's inputs are the body's outputs, in order. It is float, whatever the body is."""

    body: Graph
    tail: Graph | None = None
    applied: tuple[AppliedRewrite, ...] = ()
    notices: tuple[Notice, ...] = ()


def split_tail(
    graph: Graph,
    target: Target,
    feeds: Feeds = (),
    *,
    closes_floats: bool = False,
    host: HostName | None = None,
    state: Sequence[int] = (),
    layers: Sequence[str] = (),
) -> Split:
    """For float and quantized graphs. A model that needs no tail is its own body.

    A quantized graph's last float operators go to the tail, unless the caller `closes_floats` by quantizing them.
    With a `host`, the tail also takes what is predicted to be quicker there. `state` has the positions of the
    outputs that are fed back. The tail takes the named `layers` in any case.
    """
    graph, narrowing = widen_narrow_channels(graph, trailing_operators(graph), feeds)
    trailing = trailing_operators(graph)
    causes = find_causes(graph, trailing, target, feeds, closes_floats) | dict.fromkeys(narrowing, MIXED_RANGES)
    causes |= dict.fromkeys(packing_operators(graph, state), STATE)
    causes |= dict.fromkeys(_stated_operators(graph, layers), STATED)
    if host and not layers:
        graph, quicker = cheapest_cut(graph, _tail_operators(graph, set(trailing), causes), host)
        trailing, causes = trailing_operators(graph), causes | dict.fromkeys(quicker, QUICKER)
    if not causes:
        return Split(graph)
    body, tail = cut(*_with_folded_crossing(graph, _tail_operators(graph, set(trailing), causes)))
    return Split(body, dequantize(tail), _applied(graph, causes))


def _stated_operators(graph: Graph, layers: Sequence[str]) -> list[Operator]:
    named = [op for layer in layers for op in operators_named(graph, layer, "`output.tail_from`")]
    taken = graph.downstream(named)
    if named and not any(is_layer(op, graph) for op in graph.operators if op not in taken):
        raise InputError("The tail would hold every layer, and leave none for the Edge TPU.", "Name a later layer.")
    return named


def _tail_operators(graph: Graph, trailing: Collection[Operator], causes: Mapping[Operator, Cause]) -> set[Operator]:
    """The causes, what leads up to them and is no use on the Edge TPU, and all that follows."""
    heads = graph.downstream(op for op, cause in causes.items() if cause.is_head)
    taken: set[Operator] = set()
    pending = list(graph.downstream(causes))
    while pending:
        op = pending.pop()
        taken.add(op)
        for tensor in op.computed_inputs:
            before = graph.producer(tensor)
            if before is None or before not in trailing:
                continue
            if op in heads and before not in heads and _belongs_to_head(before):
                heads.add(before)
                pending.append(before)
            elif before not in taken and before.kind in KEEPING_VALUES:
                pending.append(before)
        pending += [after for tensor in op.outputs for after in graph.consumers(tensor) if after not in taken]
    return taken


def _belongs_to_head(op: Operator) -> bool:
    """Not so a layer's own activation, such as swish, nor a residual sum or a pooling."""
    return op.kind in _HEAD_KINDS or (op.kind in ARITHMETIC and len(set(op.computed_inputs)) == 1)


def _with_folded_crossing(graph: Graph, in_tail: set[Operator]) -> tuple[Graph, set[Operator]]:
    """A long sequence is too large to leave the Edge TPU flat, so it crosses as a feature map."""
    for x in crossing_tensors(graph, [op for op in graph.operators if op in in_tail]):
        producer = graph.producer(x)
        if not (producer and 1 < x.rank < 4 and is_large_and_flat(x)) or x in graph.outputs:
            continue
        new = Builder(producer.origin)
        unfolded = new.reshape(new.reshape(x, as_feature_map(x.shape)), x.shape)
        readers = {op: [op.substitute({x: unfolded})] for op in graph.consumers(x) if op in in_tail}
        graph = graph.splice({producer: [producer, *new.operators], **readers})
        in_tail = (in_tail - readers.keys()) | {new.operators[1], *(op for (op,) in readers.values())}
    return graph, in_tail


def cut(graph: Graph, in_tail: Collection[Operator]) -> tuple[Graph, Graph]:
    tail_operators = [op for op in graph.operators if op in in_tail]
    crossing = crossing_tensors(graph, tail_operators)
    handed = {tensor: tensor.but(name=f"body_output_{position}") for position, tensor in enumerate(crossing)}
    # A graph's input cannot be its output too, so what merely passes through either half is copied.
    through_body, through_tail = Builder(), Builder()
    for tensor in crossing:
        if tensor in graph.inputs:
            through_body.reshape(tensor, tensor.shape, handed[tensor])
        if tensor in graph.outputs:
            through_tail.reshape(handed[tensor], tensor.shape, tensor)
    computed = {old: new for old, new in handed.items() if old not in graph.inputs}
    body_operators = [op.substitute(computed) for op in graph.operators if op not in in_tail] + through_body.operators
    tail_operators = [op.substitute(handed) for op in tail_operators] + through_tail.operators
    between = tuple(handed.values())
    body = Graph(graph.inputs, between, tuple(body_operators), graph.name, part_envelope(graph, body_operators))
    envelope = Envelope(signatures=body.envelope.signatures, subgraphs=_subgraphs(graph, tail_operators))
    return body.pruned().with_unique_names(), Graph(between, graph.outputs, tuple(tail_operators), "tail", envelope)


def crossing_tensors(graph: Graph, tail_operators: Sequence[Operator]) -> list[Tensor]:
    """What the tail needs from the body: the finest feature maps first, and otherwise in order of use."""
    written = {tensor for op in tail_operators for tensor in op.outputs}
    wanted = (*(tensor for op in tail_operators for tensor in op.computed_inputs), *graph.outputs)
    crossing = [tensor for tensor in dict.fromkeys(wanted) if tensor not in written and not tensor.is_constant]
    return sorted(crossing, key=lambda tensor: -math.prod(tensor.shape[:-1]))


def part_envelope(graph: Graph, operators: Sequence[Operator]) -> Envelope:
    """TFLite's metadata describes the source's inputs and outputs, which a part of it does not have."""
    metadata = tuple(entry for entry in graph.envelope.metadata if entry[0] != "TFLITE_METADATA")
    signatures = tuple(signature for signature in graph.envelope.signatures if signature.subgraph == 0)
    return replace(graph.envelope, metadata=metadata, signatures=signatures, subgraphs=_subgraphs(graph, operators))


def _subgraphs(graph: Graph, operators: Sequence[Operator]) -> tuple[Graph, ...]:
    return graph.envelope.subgraphs if any(op.kind in _CONTROL_FLOW for op in operators) else ()


def _applied(graph: Graph, causes: Mapping[Operator, Cause]) -> tuple[AppliedRewrite, ...]:
    """Each cause with the layers where it first arises: those after them would be in the tail anyway."""
    applied = []
    for cause in dict.fromkeys(causes.values()):
        found = [op for op in graph.operators if causes.get(op) is cause]
        following = graph.downstream(after for op in found for y in op.outputs for after in graph.consumers(y))
        layers = tuple(dict.fromkeys(op.origin for op in found if op not in following))
        applied.append(AppliedRewrite(name=cause.name, reason=cause.reason, layers=layers))
    return tuple(applied)
