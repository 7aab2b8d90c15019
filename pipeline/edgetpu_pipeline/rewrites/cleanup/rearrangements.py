"""A run of reshapes, transposes and copies between two feature maps becomes the one operator that it spells out.

    RESHAPE(TRANSPOSE(RESHAPE(x, 1xHxWx2x4)))     ->   GATHER(x, channels)        a channel shuffle
    RESHAPE(TILE(RESHAPE(x, 1xHx1xWxC)))          ->   GATHER(x, each row twice)  Keras 3 upsampling
    RESHAPE(TRANSPOSE(RESHAPE(x, 1xHxWx2x2xC)))   ->   DEPTH_TO_SPACE(x)          a pixel shuffle, or its inverse

Converters spell these in many ways, mostly with ranks above 4. So the run is not matched, but run: on a map whose
elements are their own positions. Either end may be channels-first.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.graph.kinds import SLICES
from edgetpu_pipeline.rewrites.axes import TO_NHWC, Order, inverse, is_feature_map, resized
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_REORDERING = ("TRANSPOSE", "TILE", "BROADCAST_TO", "PACK", "CONCATENATION")
_MOVING = (*_REORDERING, "RESHAPE", "GATHER", "SPLIT", "UNPACK", *SLICES)
_AS_IS: Order = (0, 1, 2, 3)
_LONGEST_RUN = 64


@rewrite("rearrangements", "Shuffles and upsampling need no rank above 4.", ["RESHAPE", "GATHER", *SLICES])
def rearrangements(op: Operator, graph: Draft) -> Edit | None:
    if not is_feature_map(op.output) or (op.kind != "RESHAPE" and is_feature_map(op.input(0))):
        return None
    for source, operators in _runs(op, graph):
        if _is_worth_tracing(source, operators) and (positions := _trace(source, operators)) is not None:
            new = Edit(op)
            # What only resembles a pixel shuffle, and already maps, is best left alone.
            may_shuffle = not graph.maps(*operators)
            if result := _as_picks(source, positions, new) or (
                may_shuffle and _as_pixel_shuffle(source, positions, new)
            ):
                return new.copy(result, op.output)
    return None


def _runs(last: Operator, graph: Draft) -> Iterator[tuple[Tensor, list[Operator]]]:
    """Each feature map from which moving operators alone lead to `last`, nearest first, with those operators."""
    operators = [last]
    frontier = dict.fromkeys(last.computed_inputs)
    while frontier and len(operators) < _LONGEST_RUN:
        tensor = next((tensor for tensor in frontier if not is_feature_map(tensor)), next(iter(frontier)))
        if len(frontier) == 1 and is_feature_map(tensor):
            yield tensor, operators[::-1]
        op = graph.producer(tensor, *_MOVING)
        if op is None or not _only_moves(op):
            return
        del frontier[tensor]
        if op not in operators:
            operators.append(op)
            frontier |= dict.fromkeys(op.computed_inputs)


def _only_moves(op: Operator) -> bool:
    moved = op.operands if op.kind in ("PACK", "CONCATENATION") else (op.data_input,)
    qparams = {tensor.quantization for tensor in (*moved, *op.outputs) if tensor.is_quantized}
    return op.computed_inputs == moved and len(qparams) <= 1 and op.activation == "NONE"


def _is_worth_tracing(source: Tensor, operators: Sequence[Operator]) -> bool:
    kinds = [op.kind for op in operators]
    detours = kinds.count("RESHAPE") > 1 or any(not is_feature_map(op.output) for op in operators)
    return detours and any(kind in _REORDERING for kind in kinds) and _only_moves(operators[-1])


def _trace(source: Tensor, operators: Sequence[Operator]) -> np.ndarray | None:
    """For each element of the run's result, its position in the source."""
    part = Graph((source,), operators[-1].outputs, tuple(operators)).sorted()
    computed = [tensor for tensor in part.tensors if not tensor.is_constant]
    part = part.substitute({tensor: Tensor(tensor.name, tensor.shape, "int32") for tensor in computed})
    try:
        return Interpreter(part, "builtin")([_positions(source)])[0]
    except (RuntimeError, ValueError):
        return None


def _positions(x: Tensor) -> np.ndarray:
    return np.arange(x.size, dtype=np.int32).reshape(x.shape)


def _as_picks(x: Tensor, result: np.ndarray, new: Edit) -> Tensor | None:
    """One GATHER for each axis, if the axes do not mix. That holds in any layout."""
    edges = (result[:, 0, 0, 0], result[0, :, 0, 0], result[0, 0, :, 0], result[0, 0, 0, :])
    picks = [np.unravel_index(edge, x.shape)[axis] for axis, edge in enumerate(edges)]
    if not np.array_equal(np.ravel_multi_index(np.ix_(*picks), x.shape), result):
        return None
    for axis, indices in enumerate(picks):
        x = new.gather(x, indices, axis)
    return x


def _as_pixel_shuffle(x: Tensor, positions: np.ndarray, new: Edit) -> Tensor | None:
    for before, after in itertools.product((_AS_IS, TO_NHWC), repeat=2):
        source, result = _positions(x).transpose(before), positions.transpose(after)
        if found := _packed_channels(source, result):
            block, channels = found
            deep = new.gather(new.permuted(x, before), channels, 3)
            return new.permuted(new.emit("DEPTH_TO_SPACE", [deep], result.shape, block_size=block), inverse(after))
        if found := _packed_channels(result, source):
            block, channels = found
            shape = resized(result.shape, 3, source.shape[3] * block**2)
            if sorted(channels) == list(range(result.shape[3])):
                deep = new.emit("SPACE_TO_DEPTH", [new.permuted(x, before)], shape, block_size=block)
                return new.permuted(new.gather(deep, np.argsort(channels), 3), inverse(after))
    return None


def _packed_channels(deep: np.ndarray, wide: np.ndarray) -> tuple[int, list[int]] | None:
    """The size of a block of `wide`, and the channels of `deep` that it holds, if each block holds the same."""
    _, height, width, _ = deep.shape
    block = wide.shape[1] // height
    if block < 2 or wide.shape[1:3] != (height * block, width * block):
        return None
    packed = wide.reshape(height, block, width, block, -1).swapaxes(1, 2).reshape(1, height, width, -1)
    channel_at = {position: channel for channel, position in enumerate(deep[0, 0, 0].tolist())}
    channels = [channel_at.get(position, -1) for position in packed[0, 0, 0].tolist()]
    return (block, channels) if min(channels) >= 0 and np.array_equal(deep[..., channels], packed) else None
