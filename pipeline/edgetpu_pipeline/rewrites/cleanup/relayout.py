"""Restates one operator for tensors whose axes are in another order."""

from collections.abc import Mapping

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.rewrites.arithmetic import BINARY, ELEMENTWISE, ON_THE_LAST_AXIS, REDUCTIONS
from edgetpu_pipeline.rewrites.axes import (
    SLICES,
    Order,
    axis_of,
    data_input,
    inverse,
    moves_data,
    reduced_axes,
    slice_ranges,
)
from edgetpu_pipeline.rewrites.edit import Edit
from edgetpu_pipeline.rewrites.weights import take

_PER_AXIS = ("PAD", "PADV2", "MIRROR_PAD", "TILE")  # Their second input has one row for each axis.
_AXIS_POSITIONS = {"SPLIT": 0, "SPLIT_V": 2}
_PICKS = ("ARG_MAX", "ARG_MIN")


def follows(op: Operator, order: Order) -> bool:
    """Whether the operator can do its work on computed inputs that are transposed by `order`."""
    rank = len(order)
    if any(tensor.rank != rank for tensor in op.computed_inputs):
        return False
    if op.kind in (*ELEMENTWISE, "CONCATENATION"):
        grids = [tensor.quantization for tensor in op.operands if tensor.quantization]
        return op.output.rank == rank and not any(grid.per_channel for grid in grids)
    if op.kind in ON_THE_LAST_AXIS:
        return order[-1] == rank - 1
    if op.kind in (*REDUCTIONS, *_PICKS) and (axes := reduced_axes(op)) is not None:
        kept = [axis for axis in order if axis not in axes]
        return op.output.rank == rank or not moves_data(op.input(0).shape, kept)
    if op.kind in SLICES:
        return (ranges := slice_ranges(op)) is not None and op.output.shape == tuple(map(len, ranges))
    if op.kind == "GATHER":
        return op.input(1).is_constant and op.input(1).rank == 1 and not op.options["batch_dims"]
    return op.kind in (*_PER_AXIS, *_AXIS_POSITIONS) and op.computed_inputs == (data_input(op),)


def restate(op: Operator, order: Order, moved: Mapping[Tensor, Tensor], new: Edit) -> None:
    """Add the operator that does the work of `op` on the `moved` tensors."""
    place = inverse(order)
    twin = op.substitute(moved)
    if op.kind in (*ELEMENTWISE, "CONCATENATION"):
        twin = twin.substitute({t: _constant(t, order, op.kind, new) for t in op.operands if t.is_constant})
    if op.kind in SLICES:
        ranges = slice_ranges(op) or []
        new.sliced(twin.input(0), [ranges[axis] for axis in order], twin.output)
    elif op.kind in (*REDUCTIONS, *_PICKS):
        axes = sorted(place[axis] for axis in reduced_axes(op) or ())
        twin = twin.with_input(1, new.constant(axes, "int32"))
        if op.output.rank == len(order):
            new.add(twin)
        else:
            kept = new.like(op.output, [size for axis, size in enumerate(twin.input(0).shape) if axis not in axes])
            new.add(twin.but(outputs=(kept,))).copy(kept, op.output)
    elif op.kind in _PER_AXIS:
        new.add(twin.with_input(1, take(op.input(1), order, 0)))
    elif op.kind in _AXIS_POSITIONS:
        new.add(twin.with_input(_AXIS_POSITIONS[op.kind], new.constant(place[axis_of(op) or 0], "int32")))
    else:
        new.add(twin.with_options(axis=place[op.options["axis"]]) if "axis" in op.options else twin)


def _constant(tensor: Tensor, order: Order, kind: str, new: Edit) -> Tensor:
    moved = new.permuted(new.shaped(tensor, (1,) * (len(order) - tensor.rank) + tensor.shape), order)
    is_vector = kind in BINARY and moved.size == moved.shape[-1]
    return new.shaped(moved, [moved.size]) if is_vector else moved
