"""A run of reshapes, transposes and copies between two feature maps becomes the one operator that it spells out.

    RESHAPE(TRANSPOSE(RESHAPE(x, 1xHxWx2x4)))     ->   GATHER(x, channels)           a channel shuffle
    RESHAPE(TILE(RESHAPE(x, 1xHx1xWxC)))          ->   RESIZE_NEAREST_NEIGHBOR(x)    Keras 3 upsampling
    RESHAPE(TRANSPOSE(RESHAPE(x, 1xHxWx2x2xC)))   ->   DEPTH_TO_SPACE(x)             a pixel shuffle, or its inverse

Converters spell these in many ways, mostly with ranks above 4. So the run is not matched, but run: on a map whose
elements are their own positions. Either end may be channels-first.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.rewrites.axes import SLICES, TO_NHWC, Order, data_input, inverse, is_feature_map, permute, resized
from edgetpu_pipeline.rewrites.draft import Draft
from edgetpu_pipeline.rewrites.edit import Edit
from edgetpu_pipeline.rewrites.engine import rewrite

_REORDERING = ("TRANSPOSE", "TILE", "BROADCAST_TO", "PACK", "CONCATENATION")
_MOVING = (*_REORDERING, "RESHAPE", "GATHER", "SPLIT", "UNPACK", *SLICES)
_AS_IS: Order = (0, 1, 2, 3)
_LONGEST_RUN = 64


class _Form(NamedTuple):
    """Channels are picked, and then `kind`, if there is one, is applied; SPACE_TO_DEPTH comes before the pick."""

    kind: str
    channels: np.ndarray


@rewrite("rearrangements", "Shuffles and upsampling need no rank above 4.", ["RESHAPE", "GATHER", *SLICES])
def rearrangements(op: Operator, graph: Draft) -> Edit | None:
    if not is_feature_map(op.output) or (op.kind != "RESHAPE" and is_feature_map(op.input(0))):
        return None
    for source, operators in _runs(op, graph):
        if not _is_worth_tracing(source, operators) or (positions := _trace(source, operators)) is None:
            continue
        start = np.arange(source.size, dtype=np.int32).reshape(source.shape)
        for before, after in itertools.product((_AS_IS, TO_NHWC), repeat=2):
            if form := _recognize(start.transpose(before), positions.transpose(after)):
                new = Edit(op)
                result = _build(new, new.permuted(source, before), form, permute(op.output.shape, after))
                return new.copy(new.permuted(result, inverse(after)), op.output)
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
    moved = op.operands if op.kind in ("PACK", "CONCATENATION") else (data_input(op),)
    grids = {tensor.quantization for tensor in (*moved, *op.outputs) if tensor.is_quantized}
    return op.computed_inputs == moved and len(grids) <= 1 and op.activation == "NONE"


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
        return Interpreter(part, "builtin")([np.arange(source.size, dtype=np.int32).reshape(source.shape)])[0]
    except (RuntimeError, ValueError):
        return None


def _recognize(source: np.ndarray, result: np.ndarray) -> _Form | None:
    (_, height, width, _), (_, new_height, new_width, _) = source.shape, result.shape
    if new_height % height == new_width % width == 0:
        rows, columns = new_height // height, new_width // width
        blocks = result.reshape(height, rows, width, columns, -1)
        if (channels := _picked(source[0, :, None, :, None], blocks)) is not None:
            return _Form("RESIZE_NEAREST_NEIGHBOR" if rows * columns > 1 else "", channels)
        if rows == columns and (channels := _picked(source, _space_to_depth(result, rows))) is not None:
            return _Form("DEPTH_TO_SPACE", channels)
    block = height // new_height
    shrinks = block > 1 and (new_height * block, new_width * block) == (height, width)
    if shrinks and (channels := _picked(_space_to_depth(source, block), result)) is not None:
        return _Form("SPACE_TO_DEPTH", channels)
    return None


def _picked(source: np.ndarray, result: np.ndarray) -> np.ndarray | None:
    """The channels of `source` that make up `result`, if they are the same at each pixel."""
    first = (0,) * (source.ndim - 1)
    channel_at = {position: channel for channel, position in enumerate(source[first].tolist())}
    channels = np.array([channel_at.get(position, -1) for position in result[first].tolist()])
    return channels if channels.min() >= 0 and (source[..., channels] == result).all() else None


def _space_to_depth(values: np.ndarray, block: int) -> np.ndarray:
    height, width = values.shape[1] // block, values.shape[2] // block
    return values.reshape(height, block, width, block, -1).swapaxes(1, 2).reshape(1, height, width, -1)


def _build(new: Edit, x: Tensor, form: _Form, shape: Sequence[int]) -> Tensor:
    if form.kind == "SPACE_TO_DEPTH":
        block = x.shape[1] // shape[1]
        x = new.emit(form.kind, [x], resized(shape, 3, x.shape[3] * block**2), block_size=block)
    x = new.gather(x, form.channels, 3)
    if form.kind == "DEPTH_TO_SPACE":
        return new.emit(form.kind, [x], shape, block_size=shape[1] // x.shape[1])
    return new.resize(form.kind, x, (shape[1], shape[2])) if form.kind == "RESIZE_NEAREST_NEIGHBOR" else x
