"""Keeps some indices of a result, and carries that choice back to the weights that compute them.

    CONV_2D (80) -> RESHAPE -> LOGISTIC -> keep 0 and 2      becomes      CONV_2D (2) -> RESHAPE -> LOGISTIC

A backward pass finds what is needed of each tensor, and a forward pass writes the narrower operators. Where an operator
needs all of its input, it stays whole and its result is sliced. Both are exact, unless a softmax may be narrowed.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np

from edgetpu_pipeline.graph import Builder, Graph, Operator, Tensor
from edgetpu_pipeline.graph.kinds import ELEMENTWISE, POOLS, RESHAPING, RESIZES, SLICES, WEIGHTED
from edgetpu_pipeline.graph.layers import groups, take
from edgetpu_pipeline.rewrites.axes import axis_of, integers, order_of, reduced_axes, resized, slice_ranges


class Selection(NamedTuple):
    """Some indices of one axis, in the order in which they are wanted."""

    axis: int
    indices: tuple[int, ...]


# An operator and the position of one of its inputs, or None and the position of one of the graph's outputs.
Reader = tuple[Operator | None, int]
_Needs = Mapping[int, Selection]  # By the position of the input. The others are needed whole.


@dataclass(frozen=True)
class Narrowed:
    """`sliced` are the operators that stay whole. `softmaxes` now sum to 1 over fewer values.

    `exact` has tensors of the old graph, each with the new one that must equal that selection of it.
    """

    graph: Graph
    sliced: tuple[Operator, ...]
    softmaxes: tuple[Operator, ...]
    exact: tuple[tuple[Tensor, Selection, Tensor], ...]


def narrowed(graph: Graph, asked: Mapping[Reader, Selection], through_softmax: bool = False) -> Narrowed:
    plan = _Plan(graph, asked, through_softmax)
    writer = _Writer(plan)
    for op in graph.operators:
        writer.write(op)
    outputs = [writer.read((None, at), y) for at, y in enumerate(graph.outputs)]
    named = {new: new.but(name=old.name) for old, new in zip(graph.outputs, outputs, strict=True) if new is not old}
    result = graph.but(operators=tuple(writer.new.operators), outputs=tuple(outputs)).substitute(named).pruned()

    softmaxes = tuple(op for op in graph.operators if op.kind == "SOFTMAX" and plan.narrows_last_axis(op))
    inexact = graph.downstream(softmaxes)
    exact = tuple(
        (old, selection, named.get(new, new))
        for reader, (old, selection, new) in writer.selected.items()
        if (reader in asked or reader[0] in softmaxes) and graph.producer(old) not in inexact
    )
    return Narrowed(result, tuple(plan.sliced), softmaxes, exact)


class _Plan:
    """The backward pass. `kept` is what remains of each narrowed tensor, and `needs` what each reader takes of it."""

    def __init__(self, graph: Graph, asked: Mapping[Reader, Selection], through_softmax: bool) -> None:
        self.kept: dict[Tensor, Selection] = {}
        self.needs = dict(asked)
        self.sliced: list[Operator] = []
        self._through_softmax = through_softmax
        self._demands: defaultdict[Tensor, list[Selection | None]] = defaultdict(list)
        self._wanted = {op.input(at) if op else graph.outputs[at] for op, at in asked}
        for at, y in enumerate(graph.outputs):
            self._demands[y].append(asked.get((None, at)))
        for op in reversed(graph.operators):
            if cuts := _cuts(op):
                self._pass_cuts(op, cuts)
            else:
                self._pass(op)

    def narrows_last_axis(self, op: Operator) -> bool:
        kept = self.kept.get(op.output)
        return kept is not None and kept.axis == op.output.rank - 1 and len(kept.indices) < op.output.shape[-1]

    def _merged(self, y: Tensor) -> Selection | None:
        demands = [demand for demand in self._demands[y] if demand]
        if y not in self._wanted or len(demands) < len(self._demands[y]) or len({axis for axis, _ in demands}) > 1:
            return None
        ordered = sorted(demands, key=lambda demand: min(demand.indices))
        return Selection(demands[0].axis, tuple(dict.fromkeys(at for each in ordered for at in each.indices)))

    def _pass(self, op: Operator) -> None:
        selection = self._merged(op.output) if len(op.outputs) == 1 else None
        if selection and (needs := _needs(op, selection, self._through_softmax)):
            self.kept[op.output] = selection
            self.needs |= {(op, at): need for at, need in needs.items()}
            self._wanted.update(op.input(at) for at, need in needs.items() if not _is_whole(op.input(at), need))
        elif self._wanted.intersection(op.outputs):
            self.sliced.append(op)
        for at, x in enumerate(op.inputs):
            need = self.needs.get((op, at))
            if x and (need is None or need.indices):
                self._demands[x].append(need)

    def _pass_cuts(self, op: Operator, cuts: Sequence[Selection]) -> None:
        for y, cut in zip(op.outputs, cuts, strict=True):
            if selection := self._merged(y):
                self.kept[y] = selection
                self._wanted.add(op.data_input)
            elif y in self._wanted:
                self.sliced.append(op)
            self._demands[op.data_input].append(_before_cut(selection, cut))


class _Writer:
    """The forward pass."""

    def __init__(self, plan: _Plan) -> None:
        self.new = Builder()
        self.selected: dict[Reader, tuple[Tensor, Selection, Tensor]] = {}
        self._plan = plan
        self._now: dict[Tensor, Tensor] = {}

    def read(self, reader: Reader, x: Tensor) -> Tensor:
        if (need := self._plan.needs.get(reader)) is None:
            return self._now.get(x, x)
        self.selected[reader] = (x, need, self._select(x, need))
        return self.selected[reader][2]

    def write(self, op: Operator) -> None:
        self.new.origin, kept = op.origin, self._plan.kept
        if (cuts := _cuts(op)) and any(tensor in kept for tensor in (op.data_input, *op.outputs)):
            for y, cut in zip(op.outputs, cuts, strict=True):
                need = _before_cut(kept.get(y), cut)
                part = self._select(op.data_input, need)
                self._now[y] = part if need.axis == cut.axis else self._gathered(part, cut)
            return
        selection = kept.get(op.output) if op.outputs else None
        inputs = self._joined(op, selection) or [x and self.read((op, at), x) for at, x in enumerate(op.inputs)]
        if selection is None:
            self.new.operators.append(op.but(inputs=tuple(inputs)))
            return
        y = self._now[op.output] = _narrower(op.output, selection)
        if op.kind in RESHAPING and inputs[0]:
            self.new.reshape(inputs[0], y.shape, y)
            return
        if op.kind == "TRANSPOSE_CONV":
            inputs = [self.new.constant(y.shape, "int32"), *inputs[1:]]
        self.new.operators.append(op.but(inputs=tuple(inputs), outputs=(y,)))

    def _joined(self, op: Operator, selection: Selection | None) -> Sequence[Tensor | None]:
        """The parts of a concatenation along the selection's own axis, which may drop or reorder them."""
        if selection is None or op.kind != "CONCATENATION" or axis_of(op) != selection.axis:
            return ()
        return [self._select(op.input(at), run) for at, run in _runs(op, selection)]

    def _select(self, x: Tensor, need: Selection) -> Tensor:
        if x.is_constant:
            return take(x, need.indices, need.axis)
        if kept := self._plan.kept.get(x):
            places = {index: place for place, index in enumerate(kept.indices)}
            need = Selection(need.axis, tuple(places[index] for index in need.indices))
        return self._gathered(self._now.get(x, x), need)

    def _gathered(self, x: Tensor, need: Selection) -> Tensor:
        if _is_whole(x, need):
            return x
        runs = [[index for _, index in run] for _, run in groupby(enumerate(need.indices), lambda at: at[1] - at[0])]
        parts = [self.new.slice(x, need.axis, run[0], run[-1] + 1) for run in runs]
        return self.new.concat(parts, need.axis) if len(parts) > 1 else parts[0]


def _is_whole(x: Tensor, need: Selection) -> bool:
    """True too for a part of a concatenation that is not needed at all, since nothing of it has to be narrowed."""
    return need.indices in ((), tuple(range(x.shape[need.axis])))


def _narrower(y: Tensor, selection: Selection) -> Tensor:
    if y.quantization and y.quantization.per_channel:
        return take(y.but(data=np.zeros(y.shape, y.dtype)), selection.indices, selection.axis).but(data=None)
    return y.but(shape=resized(y.shape, selection.axis, len(selection.indices)))


def _cuts(op: Operator) -> list[Selection] | None:
    """What each result takes of the input, if the operator only cuts along one axis."""
    if op.kind in ("SPLIT", "SPLIT_V") and (axis := axis_of(op)) is not None:
        ends = accumulate(y.shape[axis] for y in op.outputs)
        return [
            Selection(axis, tuple(range(end - y.shape[axis], end))) for y, end in zip(op.outputs, ends, strict=True)
        ]
    if op.kind in SLICES and op.output.size and (ranges := slice_ranges(op)):
        cut = [axis for axis, size in enumerate(op.input(0).shape) if ranges[axis] != range(size)] or [len(ranges) - 1]
        if len(cut) == 1 and op.output.shape == tuple(map(len, ranges)):
            return [Selection(cut[0], tuple(ranges[cut[0]]))]
    return None


def _before_cut(selection: Selection | None, cut: Selection) -> Selection:
    if selection and selection.axis == cut.axis:
        return Selection(cut.axis, tuple(cut.indices[at] for at in selection.indices))
    return selection or cut


def _needs(op: Operator, selection: Selection, through_softmax: bool) -> _Needs | None:
    """What is needed of the inputs for a selection of the result. None if the operator has to stay whole."""
    axis, indices = selection
    is_last = axis == op.output.rank - 1
    if op.kind in ELEMENTWISE:
        return _of_broadcast(op, selection)
    if op.kind in WEIGHTED:
        return _of_layer(op, selection) if is_last else None
    if op.kind == "BATCH_MATMUL" and is_last:
        return {1: Selection(op.input(1).rank - 1 - op.options["adj_y"], indices)}
    if op.kind == "CONCATENATION":
        return _of_concatenation(op, selection)
    if op.kind in RESHAPING:
        return _of_reshape(op, selection)
    if op.kind == "TRANSPOSE" and (order := order_of(op)):
        return {0: Selection(order[axis], indices)}
    if op.kind in ("MEAN", "SUM", "REDUCE_MAX") and (reduced := reduced_axes(op)):
        axes = [each for each in range(op.input(0).rank) if op.options["keep_dims"] or each not in reduced]
        return None if axes[axis] in reduced else {0: Selection(axes[axis], indices)}
    if op.kind == "PAD" and (widths := integers(op.input(1))):
        return None if any(widths[2 * axis : 2 * axis + 2]) else {0: selection}
    if op.kind in ("SOFTMAX", "LOG_SOFTMAX"):
        return {0: selection} if not is_last or (through_softmax and op.kind == "SOFTMAX") else None
    return {0: selection} if op.kind in (*POOLS, *RESIZES) and is_last else None


def _of_broadcast(op: Operator, selection: Selection) -> _Needs:
    axes = {at: selection.axis - op.output.rank + x.rank for at, x in enumerate(op.operands)}
    size = op.output.shape[selection.axis]
    return {
        at: Selection(axis, selection.indices)
        for at, axis in axes.items()
        if axis >= 0 and op.input(at).shape[axis] == size
    }


def _of_layer(op: Operator, selection: Selection) -> _Needs | None:
    needs = {1: Selection(op.channel_axis, selection.indices)}
    if op.bias:
        needs[op.bias_position] = Selection(op.bias.rank - 1, selection.indices)
    if op.kind == "DEPTHWISE_CONV_2D":
        return needs | {0: selection} if op.input(0).shape[3] == op.output.shape[3] else None
    return None if op.kind == "CONV_2D" and groups(op) > 1 else needs


def _of_concatenation(op: Operator, selection: Selection) -> _Needs:
    if axis_of(op) != selection.axis:
        return dict.fromkeys(range(len(op.inputs)), selection)
    needs = dict.fromkeys(range(len(op.inputs)), Selection(selection.axis, ()))
    for at, run in _runs(op, selection):
        needs[at] = Selection(run.axis, needs[at].indices + run.indices)
    return needs


def _runs(op: Operator, selection: Selection) -> Iterator[tuple[int, Selection]]:
    """A selection of a concatenation, as one selection after another of its inputs."""
    origins = [(at, index) for at, x in enumerate(op.operands) for index in range(x.shape[selection.axis])]
    for at, run in groupby((origins[index] for index in selection.indices), lambda origin: origin[0]):
        yield at, Selection(selection.axis, tuple(index for _, index in run))


def _of_reshape(op: Operator, selection: Selection) -> _Needs | None:
    """The selection of the input that has the same elements in the same order, such as one for each anchor."""
    places = np.arange(op.output.size, dtype=np.int32).reshape(op.input(0).shape)
    wanted = places.reshape(op.output.shape).take(selection.indices, selection.axis).ravel()
    for axis in reversed(range(places.ndim)):
        found, firsts = np.unique(np.unravel_index(wanted, places.shape)[axis], return_index=True)
        indices = found[np.argsort(firsts)]
        if places.shape[axis] > 1 and np.array_equal(places.take(indices, axis).ravel(), wanted):
            return {0: Selection(axis, tuple(indices.tolist()))}
    return None
