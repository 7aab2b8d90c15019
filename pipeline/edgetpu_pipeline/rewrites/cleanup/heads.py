"""Attention reads each head as a slice of the channels, and so needs no transpose.

    q, k, v = parts of TRANSPOSE(RESHAPE(x));  BATCH_MATMUL(SOFTMAX(BATCH_MATMUL(q, TRANSPOSE(k))), v)
    ->   CONCATENATION of BATCH_MATMUL(SOFTMAX(BATCH_MATMUL(q, k, adj_y)), v), for the slices q, k, v of each head

Frameworks spell the way from x to the heads differently, so it is run on the positions of x, and not matched.
Attention that is already quantized stays whole.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.kinds import SLICES
from edgetpu_pipeline.rewrites.arithmetic import AFFINE, uniform, with_constant
from edgetpu_pipeline.rewrites.axes import along, as_feature_map, order_of, slice_ranges
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_MOST_HEADS = 16


class _Heads(NamedTuple):
    """An `operand` whose matrices are the `channels` of `source`, times `factor`, with a row for each position."""

    operand: Tensor
    source: Tensor
    channels: list[range]
    factor: float
    was_transposed: bool

    def matrix(self, head: int, new: Edit) -> Tensor:
        x = new.shaped(self.source, as_feature_map(self.source.shape))
        part = new.sliced(x, along(x, 3, self.channels[head]))
        rows = new.shaped(part, (1, 1, part.size // part.shape[3], part.shape[3]))
        return rows if self.factor == 1 else new.scaled(rows, self.factor, new.like(self.operand, rows.shape))


@rewrite("heads", "Heads that are slices of the channels need no transposes.", ["SOFTMAX"])
def heads(op: Operator, graph: Draft) -> Edit | None:
    scoring, mixing = _scoring(op, graph), _mixing(op, graph)
    count = math.prod(op.output.shape[:-2])
    if not (scoring and mixing and op.output.is_float and count <= _MOST_HEADS):
        return None
    product, (mix, is_flipped) = scoring[0], mixing
    operands = ((product, 0, False), (product, 1, True), (mix, 0, True) if is_flipped else (mix, 1, False))
    found = [each for operand in operands if (each := _heads_of(*operand, graph)) and len(each.channels) == count]
    if len(found) < 3 or not any(each.was_transposed for each in found):
        return None
    new = Edit(op)
    results = [_one_head(head, found, scoring, mix.output, new) for head in range(count)]
    *_, rows, depth = results[0].shape
    joined = new.concat(results, 3) if count > 1 else results[0]
    stack = new.permuted(new.shaped(joined, (1, rows, count, depth)), (0, 2, 3, 1) if is_flipped else (0, 2, 1, 3))
    return new.copy(stack, mix.output)


def _scoring(softmax: Operator, graph: Draft) -> list[Operator]:
    """The product of queries and keys, any arithmetic with constants after it, and the softmax."""
    steps = [softmax]
    while step := graph.private_producer(steps[0].computed_inputs[0], "BATCH_MATMUL", "DIV", *AFFINE):
        steps.insert(0, step)
        if step.output.shape != softmax.output.shape or not (step.kind == "BATCH_MATMUL" or with_constant(step)):
            break
        if step.kind == "BATCH_MATMUL":
            return steps
    return []


def _mixing(softmax: Operator, graph: Draft) -> tuple[Operator, bool] | None:
    """The product of the weights and the values, and whether it is written as its own transpose."""
    weights, rank = softmax.output, softmax.output.rank
    turn = graph.sole_consumer(weights, "TRANSPOSE")
    is_turned = order_of(turn) == (*range(rank - 2), rank - 1, rank - 2)
    weights = turn.output if turn and is_turned else weights
    mix = graph.sole_consumer(weights, "BATCH_MATMUL")
    if mix is None:
        return None
    is_flipped = mix.input(1) is weights
    return (mix, is_flipped) if (is_turned != _is_adjoint(mix, int(is_flipped))) == is_flipped else None


def _is_adjoint(product: Operator, position: int) -> bool:
    return bool(product.options["adj_y" if position else "adj_x"])


def _heads_of(product: Operator, position: int, has_positions_last: bool, graph: Draft) -> _Heads | None:
    operand = source = product.input(position)
    steps: list[Operator] = []
    while (step := graph.producer(source, "RESHAPE", "TRANSPOSE", "MUL", *SLICES)) and _can_trace(step):
        steps.insert(0, step)
        source = step.computed_inputs[0]
    if source.is_constant or not source.rank:
        return None
    places = _traced(source, steps).reshape(-1, *operand.shape[-2:])
    if has_positions_last != _is_adjoint(product, position):
        places = places.swapaxes(1, 2)
    rows = np.arange(source.size).reshape(-1, source.shape[-1])
    channels = [range(first, first + places.shape[2]) for first in places[:, 0, 0].tolist()]
    if not all(np.array_equal(rows[:, at.start : at.stop], head) for at, head in zip(channels, places, strict=True)):
        return None
    factor = math.prod(_factor(step) or 1 for step in steps)
    return _Heads(operand, source, channels, factor, any(step.kind == "TRANSPOSE" for step in steps))


def _factor(op: Operator) -> float | None:
    operands = with_constant(op) if op.kind == "MUL" and op.activation == "NONE" else None
    return uniform(operands[1]) if operands and operands[0].shape == op.output.shape else None


def _can_trace(op: Operator) -> bool:
    if op.kind == "MUL":
        return bool(_factor(op))
    return op.computed_inputs == op.inputs[:1] and (op.kind not in SLICES or slice_ranges(op) is not None)


def _traced(source: Tensor, steps: Sequence[Operator]) -> np.ndarray:
    """For each element of the last step's result, its place in `source`."""
    places = np.arange(source.size).reshape(source.shape)
    for step in steps:
        if step.kind == "TRANSPOSE":
            places = places.transpose(order_of(step))
        elif step.kind in SLICES:
            places = places[np.ix_(*slice_ranges(step) or ())]
        places = places.reshape(step.output.shape)
    return places


def _one_head(head: int, operands: Sequence[_Heads], scoring: Sequence[Operator], mixed: Tensor, new: Edit) -> Tensor:
    queries, keys, values = (each.matrix(head, new) for each in operands)
    product, *steps = scoring
    shape = (1, 1, *product.output.shape[-2:])
    scores = new.emit("BATCH_MATMUL", [queries, keys], shape, new.like(product.output, shape), adj_y=True)
    for step in steps:
        own = {x: _part_for(head, x, step.output) if x.is_constant else scores for x in step.operands}
        scores = new.like(step.output, shape)
        new.add(step.substitute({**own, step.output: scores}))
    shape = (*shape[:3], values.shape[3])
    return new.emit("BATCH_MATMUL", [scores, values], shape, new.like(mixed, shape))


def _part_for(head: int, constant: Tensor, scores: Tensor) -> Tensor:
    """A mask or a bias, for one head."""
    if constant.rank <= 2:
        return constant
    stack = np.broadcast_to(np.asarray(constant.data), (*scores.shape[:-2], *constant.shape[-2:]))
    data = stack.reshape(-1, 1, 1, *constant.shape[-2:])[head].copy()
    return constant.but(shape=data.shape, data=data)
