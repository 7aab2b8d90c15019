"""Rewrites one operator for tensors whose axes are in another order."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import accumulate
from operator import mul

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.kinds import SLICES
from edgetpu_pipeline.graph.layers import take
from edgetpu_pipeline.rewrites.arithmetic import BINARY, ELEMENTWISE, ON_THE_LAST_AXIS, REDUCTIONS
from edgetpu_pipeline.rewrites.axes import Order, axis_of, inverse, moves_data, order_of, reduced_axes, slice_ranges
from edgetpu_pipeline.rewrites.edit import Edit

_PER_AXIS = ("PAD", "PADV2", "MIRROR_PAD", "TILE")  # Their second input has one row for each axis.
_AXIS_POSITIONS = {"SPLIT": 0, "SPLIT_V": 2}
_PICKS = ("ARG_MAX", "ARG_MIN")
_MOST_LONG_AXES = 3  # A transpose of more would be taken apart again.


def orders_needed(op: Operator, tensor: Tensor, order: Order) -> dict[Tensor, Order]:
    """How an operator's tensors must be transposed if one of them is. Empty if it cannot work on that one then."""
    if op.kind == "RESHAPE" and op.computed_inputs == op.inputs[:1] and not order_of(op):
        other = op.output if tensor is op.input(0) else op.input(0)
        carried = _order_across(tensor.shape, order, other.shape)
        return {tensor: order, other: carried} if carried else {}
    if not op.computed_inputs or not _follows(op, order):
        return {}
    return {each: order for each in (*op.computed_inputs, *op.outputs) if each.rank == len(order)}


def _order_across(shape: Sequence[int], order: Order, other: Sequence[int]) -> Order | None:
    """The order of the axes of `other` that moves the elements just as `order` does in `shape`, if there is one."""
    long_axes = [axis for axis in order if shape[axis] > 1]
    if not long_axes or max(len(long_axes), sum(size > 1 for size in other)) > _MOST_LONG_AXES:
        return None
    # Both shapes are cut at the same places into blocks of axes, which have to move as a whole.
    cuts = sorted({*accumulate(shape, mul)} & {*accumulate(other, mul)} - {1})
    blocks, other_blocks = ([bisect_left(cuts, end) for end in accumulate(each, mul)] for each in (shape, other))
    places = [blocks[axis] for axis in long_axes]
    if long_axes != sorted(long_axes, key=lambda axis: (places.index(blocks[axis]), axis)):
        return None
    # Axes of size 1 go with the next longer one, but for the batch, which stays first.
    owners = [next((at for at in range(axis, len(other)) if other[at] > 1), axis) for axis in range(len(other))]
    ranks = [places.index(other_blocks[owner]) for owner in owners]
    return tuple(sorted(range(len(other)), key=lambda axis: (axis > 0 or other[0] > 1, ranks[axis])))


def _follows(op: Operator, order: Order) -> bool:
    """Whether the operator can do its work on computed inputs that are transposed by `order`."""
    rank = len(order)
    if any(tensor.rank != rank for tensor in op.computed_inputs):
        return False
    if op.kind in (*ELEMENTWISE, "CONCATENATION"):
        qparams = [tensor.quantization for tensor in op.operands if tensor.quantization]
        return op.output.rank == rank and not any(qparams.per_channel for qparams in qparams)
    if op.kind in ON_THE_LAST_AXIS:
        return order[-1] == rank - 1
    if op.kind in (*REDUCTIONS, *_PICKS) and (axes := reduced_axes(op)) is not None:
        kept = [axis for axis in order if axis not in axes]
        return op.output.rank == rank or not moves_data(op.input(0).shape, kept)
    if op.kind in SLICES:
        return (ranges := slice_ranges(op)) is not None and op.output.shape == tuple(map(len, ranges))
    if op.kind == "GATHER":
        return op.input(1).is_constant and op.input(1).rank == 1 and not op.options["batch_dims"]
    return op.kind in (*_PER_AXIS, *_AXIS_POSITIONS) and op.computed_inputs == (op.data_input,)


def relayout(op: Operator, order: Order, moved: Mapping[Tensor, Tensor], new: Edit) -> None:
    """Add the operator that does the work of `op` on the `moved` tensors."""
    place = inverse(order)
    moved_op = op.substitute(moved)
    if op.kind in (*ELEMENTWISE, "CONCATENATION"):
        moved_op = moved_op.substitute({t: _constant(t, order, op.kind, new) for t in op.operands if t.is_constant})
    if op.kind == "RESHAPE":
        new.add(moved_op.but(inputs=(moved_op.input(0), new.constant(moved_op.output.shape, "int32")), options={}))
    elif op.kind in SLICES:
        ranges = slice_ranges(op) or []
        new.sliced(moved_op.input(0), [ranges[axis] for axis in order], moved_op.output)
    elif op.kind in (*REDUCTIONS, *_PICKS):
        axes = sorted(place[axis] for axis in reduced_axes(op) or ())
        moved_op = moved_op.with_input(1, new.constant(axes, "int32"))
        if op.output.rank == len(order):
            new.add(moved_op)
        else:
            kept = new.like(op.output, [size for axis, size in enumerate(moved_op.input(0).shape) if axis not in axes])
            new.add(moved_op.but(outputs=(kept,))).copy(kept, op.output)
    elif op.kind in _PER_AXIS:
        new.add(moved_op.with_input(1, take(op.input(1), order, 0)))
    elif op.kind in _AXIS_POSITIONS:
        new.add(moved_op.with_input(_AXIS_POSITIONS[op.kind], new.constant(place[axis_of(op) or 0], "int32")))
    else:
        new.add(moved_op.with_options(axis=place[op.options["axis"]]) if "axis" in op.options else moved_op)


def _constant(tensor: Tensor, order: Order, kind: str, new: Edit) -> Tensor:
    moved = new.permuted(new.shaped(tensor, (1,) * (len(order) - tensor.rank) + tensor.shape), order)
    is_vector = kind in BINARY and moved.size == moved.shape[-1]
    return new.shaped(moved, [moved.size]) if is_vector else moved
