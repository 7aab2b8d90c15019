"""Lists of tensors, as exporters make them of `split`, `unbind` and `stack`. They exist only during the import."""

import itertools
from collections.abc import Sequence

from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.importers.onnx.emitter import SEQUENCE, Emitter
from edgetpu_pipeline.importers.onnx.handlers import handles, translate
from edgetpu_pipeline.importers.onnx.node import Node


@handles("SequenceConstruct", "SequenceEmpty", folds=False)
def construct(node: Node, new: Emitter) -> Tensor:
    return _sequence_of(node.operands, new)


@handles("SequenceInsert")
def insert(node: Node, new: Emitter) -> Tensor:
    parts = list(new.notes.sequences[node.input(0)])
    (position,) = node.listed("position", 2) or [len(parts)]
    parts.insert(position, node.input(1))
    return _sequence_of(parts, new)


@handles("SplitToSequence", folds=False)
def split(node: Node, new: Emitter) -> Tensor:
    x, axis, sizes = node.input(0), node.axis(0), node.listed("split", 1)
    length = x.shape[axis]
    if sizes and node.input(1).rank:
        ends = list(itertools.accumulate(sizes, initial=0))
    else:
        ends = [*range(0, length, sizes[0] if sizes else 1), length]
    parts = [new.sliced(x, axis, range(length)[start:stop]) for start, stop in itertools.pairwise(ends)]
    if not sizes and not node.get("keepdims", 1):
        parts = [new.shaped(part, (*x.shape[:axis], *x.shape[axis + 1 :])) for part in parts]
    return _sequence_of(parts, new)


@handles("SequenceAt")
def element(node: Node, new: Emitter) -> Tensor:
    return new.notes.sequences[node.input(0)][node.constant(1, "position").item()]


@handles("SequenceLength")
def length(node: Node, new: Emitter) -> Tensor:
    return new.constant(len(new.notes.sequences[node.input(0)]), "int64")


@handles("ConcatFromSequence")
def concat(node: Node, new: Emitter) -> Sequence[Tensor]:
    parts = new.notes.sequences[node.input(0)]
    if node.get("new_axis"):
        axis = node.axis(0, parts[0].rank + 1)
        parts = tuple(new.shaped(part, (*part.shape[:axis], 1, *part.shape[axis:])) for part in parts)
    return translate(node.but(kind="Concat", inputs=parts), new)


def _sequence_of(parts: Sequence[Tensor], new: Emitter) -> Tensor:
    token = new.result((), SEQUENCE)
    new.notes.sequences[token] = tuple(parts)
    return token
