"""Gives a graph that is convolutional throughout another height and width, with the same weights.

    [1,64,64,3] -> CONV_2D -> AVERAGE_POOL_2D (32x32)   becomes   [1,48,96,3] -> CONV_2D -> AVERAGE_POOL_2D (24x48)

Each tensor's axes that follow the input's size are tracked through the graph, whether or not their lengths change.
An operator that ties such an axis to a constant, such as a grid of anchors, is refused.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.kinds import CONVOLUTIONS, ELEMENTWISE, POOLS, RESHAPING, RESIZES, SLICES
from edgetpu_pipeline.rewrites.axes import axis_of, integers, order_of, reduced_axes, slice_ranges, windows

# The new length of each axis that follows the input's size.
Sizes = Mapping[int, int]

_EXPORT_AGAIN = "Export the model at that size or with open dimensions, or give its PyTorch source."
_OTHER_SIZE = "Try a larger size, or a multiple of 32."


def with_input_size(graph: Graph, inputs: Mapping[Tensor, Sizes]) -> Graph:
    walk = _Walk(inputs)
    operators = tuple(walk.resized(op) for op in graph.operators)
    tensors = {x: x.but(shape=walk.shape(x)) for x, sizes in walk.sizes.items() if sizes}
    return graph.but(operators=operators).substitute(tensors)


def _refusal(op: Operator, reason: str, remedy: str = _EXPORT_AGAIN) -> InputError:
    return InputError(f"--size does not suit this model: {op.label} in {op.origin} {reason}.", remedy)


def _constant(op: Operator, values: Sequence[int]) -> Tensor:
    return Tensor.constant(f"{op.output.name}/size", np.array(values, np.int32))


def _span(shape: Sequence[int], axis: int, reshaped: Sequence[int]) -> tuple[int, int]:
    """The first and last axis of `reshaped` over which an axis spreads. If its length is 1, they may be reversed."""
    before, after, axes = math.prod(shape[:axis]), math.prod(shape[axis + 1 :]), range(len(reshaped))
    first = max((at for at in axes if before % math.prod(reshaped[:at]) == 0), default=1)
    return first, min((at for at in axes if after % math.prod(reshaped[at + 1 :]) == 0), default=0)


class _Walk:
    """Each rule notes the sizes of an operator's results, and returns it with any constants that hold them."""

    def __init__(self, inputs: Mapping[Tensor, Sizes]) -> None:
        self.sizes = dict(inputs)
        # The new height and width of the first feature map that had each old one.
        self._maps = {tuple(x.shape[axis] for axis in new): tuple(new.values()) for x, new in inputs.items()}
        self._flattened: defaultdict[tuple[int, ...], set[tuple[int, ...]]] = defaultdict(set)  # Likewise.

    def shape(self, x: Tensor) -> tuple[int, ...]:
        return tuple(self._of(x).get(axis, size) for axis, size in enumerate(x.shape))

    def resized(self, op: Operator) -> Operator:
        if op.kind not in (*RESIZES, "TILE") and not any(map(self._of, op.operands)):
            return op
        if (rule := _RULES.get(op.label)) is None:
            raise _refusal(op, "is not known to work at another size")
        op = rule(self, op) or op
        if min(self.shape(op.output), default=1) < 1:
            raise _refusal(op, "would have an empty result", _OTHER_SIZE)
        return op

    def _of(self, x: Tensor) -> Sizes:
        return self.sizes.get(x, {})

    def _sides(self, op: Operator) -> tuple[int, ...]:
        others = (x for x in op.operands if x is not op.data_input)
        if self._of(op.data_input).keys() - {1, 2} or any(map(self._of, others)):
            raise _refusal(op, "has weights or channels for each position of its input")
        return self.shape(op.data_input)[1:3]

    def _set_sides(self, op: Operator, sides: Sequence[int]) -> None:
        self.sizes[op.output] = {axis: sides[axis - 1] for axis in self._of(op.data_input) or (1, 2)}
        self._maps.setdefault(op.output.shape[1:3], tuple(sides))

    def same(self, op: Operator) -> None:
        self.sizes[op.output] = self._of(op.data_input)

    def elementwise(self, op: Operator, joined: int | None = None) -> None:
        rank, sizes = op.output.rank, {}
        for axis in sorted({at + rank - x.rank for x in op.operands for at in self._of(x)} - {joined}):
            having = [(x, at) for x in op.operands if (at := axis - rank + x.rank) >= 0]
            if any(at not in self._of(x) and x.shape[at] > 1 for x, at in having):
                raise _refusal(op, "has a value for each position, such as a grid of anchors or a position embedding")
            lengths = sorted({self._of(x)[at] for x, at in having if at in self._of(x)})
            if len(lengths) > 1:
                raise _refusal(op, f"would join feature maps of the sizes {lengths[0]} and {lengths[1]}", _OTHER_SIZE)
            sizes[axis] = lengths[0]
        self.sizes[op.output] = sizes

    def concatenation(self, op: Operator) -> None:
        axis = op.options["axis"] % op.output.rank
        self.elementwise(op, axis)
        if any(axis in self._of(x) for x in op.operands):
            self.sizes[op.output] = {**self._of(op.output), axis: sum(self.shape(x)[axis] for x in op.operands)}

    def windowed(self, op: Operator) -> Operator:
        sides, is_same = self._sides(op), op.options["padding"] == "SAME"
        extents = tuple(extent for extent, _ in windows(op))
        if op.kind in POOLS and extents == op.input(0).shape[1:3] and op.output.shape[1:3] == (1, 1):
            height, width = sides  # It pools the whole map.
            return op.with_options(filter_height=height, filter_width=width, stride_h=height, stride_w=width)
        if not is_same and op.output.shape[1:3] == (1, 1) and max(extents) > 1:
            raise _refusal(op, "has weights for each position of its input")
        pairs = zip(sides, windows(op), strict=True)
        self._set_sides(op, [-(-(side if is_same else side - extent + 1) // step) for side, (extent, step) in pairs])
        return op

    def transpose_conv(self, op: Operator) -> Operator:
        steps = (op.options["stride_h"], op.options["stride_w"])
        rows = zip(op.output.shape[1:3], self._sides(op), op.data_input.shape[1:3], steps, strict=True)
        self._set_sides(op, [result + (new - old) * step for result, new, old, step in rows])
        return op.with_input(0, _constant(op, self.shape(op.output)))

    def resize(self, op: Operator) -> Operator:
        """It keeps a whole factor. Any other resize aims at the size of an earlier map."""
        old, target, follows = op.input(0).shape[1:3], op.output.shape[1:3], bool(self._of(op.input(0)))
        if follows and not any(np.mod(target, old)):
            sides = tuple(new * (to // was) for new, to, was in zip(self._sides(op), target, old, strict=True))
        elif target in self._maps:
            sides = self._maps[target]
        elif follows:
            raise _refusal(op, f"resizes to a fixed {target[0]}x{target[1]}")
        else:
            return op
        self._set_sides(op, sides)
        return op.with_input(1, _constant(op, sides))

    def tile(self, op: Operator) -> Operator:
        """It may spread a pooled value over a map, as in DeepLab."""
        x, y = op.input(0), op.output
        if self._of(x):
            raise _refusal(op, "is not known to work at another size")
        if x.rank != 4 or x.shape != (y.shape[0], 1, 1, y.shape[3]) or y.shape[1:3] not in self._maps:
            return op
        self._set_sides(op, self._maps[y.shape[1:3]])
        return op.with_input(1, _constant(op, (1, *self.shape(y)[1:3], 1)))

    def blocks(self, op: Operator) -> None:
        rows = list(zip(self._sides(op), op.output.shape[1:3], op.input(0).shape[1:3], strict=True))
        if any(new * result % old for new, result, old in rows):
            raise _refusal(op, "would get a map that its blocks do not divide", _OTHER_SIZE)
        self._set_sides(op, [new * result // old for new, result, old in rows])

    def pad(self, op: Operator) -> None:
        x, y = op.input(0), op.output
        self.sizes[y] = {axis: size + y.shape[axis] - x.shape[axis] for axis, size in self._of(x).items()}

    def transpose(self, op: Operator) -> None:
        sizes = self._of(op.input(0))
        self.sizes[op.output] = {at: sizes[axis] for at, axis in enumerate(order_of(op) or ()) if axis in sizes}

    def reshape(self, op: Operator) -> Operator:
        """Each axis that follows the size lies within one axis of the result, or is a flat map that is restored."""
        x, y, sizes = op.input(0), op.output, dict[int, int]()
        for axis, size in sorted(self._of(x).items()):
            first, last = _span(x.shape, axis, y.shape)
            if first == last:
                if first in sizes and axis - 1 in self._of(x):
                    self._flattened[x.shape[axis - 1 : axis + 1]].add(self.shape(x)[axis - 1 : axis + 1])
                sizes[first] = sizes.get(first, y.shape[first]) // x.shape[axis] * size
                continue
            sides = self._flattened[y.shape[first : last + 1]]
            if [math.prod(each) for each in sides] != [size] or math.prod(y.shape[first : last + 1]) != x.shape[axis]:
                raise _refusal(op, f"gives a feature map the fixed shape {y.shape}")
            sizes |= zip((first, last), *sides, strict=True)
        self.sizes[y] = sizes
        return Operator("RESHAPE", (x, _constant(op, self.shape(y))), (y,), origin=op.origin)

    def reduction(self, op: Operator) -> None:
        sizes, reduced = self._of(op.input(0)), reduced_axes(op) or ()
        if op.kind in ("SUM", "ARG_MAX") and sizes.keys() & reduced:
            raise _refusal(op, "gives values that grow with the size")
        axes = [axis for axis in range(op.input(0).rank) if op.options.get("keep_dims") or axis not in reduced]
        self.sizes[op.output] = {at: sizes[axis] for at, axis in enumerate(axes) if axis in sizes.keys() - reduced}

    def split(self, op: Operator) -> None:
        if axis_of(op) in self._of(op.data_input):
            raise _refusal(op, "cuts a feature map at fixed positions")
        self.sizes |= dict.fromkeys(op.outputs, self._of(op.data_input))

    def slice(self, op: Operator) -> Operator:
        """Across the image it may only take every n-th value, as YOLO's Focus layer does."""
        x, ranges = op.input(0), slice_ranges(op) or []
        if op.output.shape != tuple(map(len, ranges)) or any(taken.step < 1 for taken in ranges):
            raise _refusal(op, "is not known to work at another size")
        for axis, size in self._of(x).items():
            start, step = ranges[axis].start, ranges[axis].step
            if start >= step or ranges[axis] != range(start, x.shape[axis], step):
                raise _refusal(op, "cuts a feature map at fixed positions")
            ranges[axis] = range(start, size, step)
        self.sizes[op.output] = {axis: len(ranges[axis]) for axis in self._of(x)}
        bounds = [_constant(op, [getattr(taken, end) for taken in ranges]) for end in ("start", "stop", "step")]
        masks = {f"{mask}_mask": 0 for mask in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")}
        return Operator("STRIDED_SLICE", (x, *bounds), op.outputs, masks, op.origin)

    def dense(self, op: Operator) -> None:
        x = op.input(0)
        if x.rank - 1 in self._of(x) or x.shape[:-1] != op.output.shape[:-1] or self._of(op.input(1)):
            raise _refusal(op, "has weights for each position of its input")
        self.same(op)

    def gather(self, op: Operator) -> None:
        if axis_of(op) in self._of(op.input(0)) or op.input(1).rank != 1 or integers(op.input(1)) is None:
            raise _refusal(op, "picks fixed positions of a feature map")
        self.same(op)


_RULES: dict[str, Callable[[_Walk, Operator], Operator | None]] = {
    **dict.fromkeys(ELEMENTWISE, _Walk.elementwise),
    **dict.fromkeys(("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "REVERSE_V2"), _Walk.same),
    **dict.fromkeys((*CONVOLUTIONS, *POOLS), _Walk.windowed),
    **dict.fromkeys(RESIZES, _Walk.resize),
    **dict.fromkeys(("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", "Convolution2DTransposeBias"), _Walk.blocks),
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), _Walk.pad),
    **dict.fromkeys(RESHAPING, _Walk.reshape),
    **dict.fromkeys(("MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM", "ARG_MAX"), _Walk.reduction),
    **dict.fromkeys(("SPLIT", "SPLIT_V"), _Walk.split),
    **dict.fromkeys(SLICES, _Walk.slice),
    "CONCATENATION": _Walk.concatenation,
    "TRANSPOSE_CONV": _Walk.transpose_conv,
    "TRANSPOSE": _Walk.transpose,
    "FULLY_CONNECTED": _Walk.dense,
    "TILE": _Walk.tile,
    "GATHER": _Walk.gather,
}
