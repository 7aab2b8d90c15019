"""Moves a transformer's activation outliers into its weights, by rotating the residual stream.

Given                                     Result
    x = conv(., w1) + conv(., w2)             x' = conv(., R w1) + conv(., R w2)
    n = layer_norm(x)                         n' = layer_norm(x')
    y = conv(n, w3)                           y  = conv(n', w3 R^T)

SmoothQuant scales each channel after a norm, which leaves the stream and the norm in float. Here they are 8-bit too,
and a factor for each channel cannot pass through a norm. A rotation can, as in QuaRot, and it spreads the few large
channels over all of them. R also keeps the sum of the channels, so a layer norm's mean is unchanged.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from edgetpu_pipeline.graph import Builder, Graph, Operator, Tensor
from edgetpu_pipeline.graph.kernels import real_inputs
from edgetpu_pipeline.graph.kinds import RESHAPING, RESIZES
from edgetpu_pipeline.graph.layers import Layer, groups, layer_of
from edgetpu_pipeline.quantize.channels import is_last_axis

Stream = frozenset[Tensor]

_FEWEST_CHANNELS, _MOST_CHANNELS = 16, 2048
_NORMS_FOR_AN_OPERATOR = 2
_PER_POSITION = ("ADD", "SUB", "CONCATENATION", "PAD", *RESHAPING, "AVERAGE_POOL_2D", "SLICE", *RESIZES)


def residual_streams(graph: Graph) -> list[Stream]:
    """The groups of tensors around layer norms or RMS norms that only layers write, and that can share a rotation."""
    streams, seen = [], set[Tensor]()
    for op in graph.operators:
        if _sums_squares(graph, op) and op.input(0) not in seen:
            seen |= (connected := _connected(graph, op.input(0)))
            if _can_rotate(graph, stream := _without_dead_ends(graph, connected)):
                streams.append(stream)
    return streams


def rotate_streams(graph: Graph, streams: Sequence[Stream]) -> Graph:
    """An equivalent graph. Where something other than a layer reads a stream, a 1x1 convolution rotates it back."""
    stream = frozenset().union(*streams)
    rotated = {tensor: tensor.but(name=f"{tensor.name}/rotated") for tensor in stream}
    operators = []
    for op in graph.operators:
        if layer := layer_of(op):
            op = _rotated_layer(layer, stream)
        elif stream.intersection(op.outputs):
            constants = [x for x in _wide_operands(op) if x.is_constant]
            op = op.substitute({x: x.but(data=x.values @ _rotation(x.shape[-1]).T) for x in constants})
        written = [y for y in op.outputs if y in stream]
        takes_rotated = _takes_rotated(graph, op, stream)
        operators.append(
            op.substitute({x: rotated[x] for x in (*written, *op.operands * takes_rotated) if x in stream})
        )
        for y in written:
            if _is_read_plainly(graph, y, stream):
                builder = Builder(op.origin)
                builder.conv(rotated[y], _rotation(y.shape[-1]).T[:, None, None, :].copy(), out=y)
                operators += builder.operators
    return graph.but(operators=tuple(operators))


@lru_cache(maxsize=8)
def _rotation(channels: int) -> np.ndarray:
    """A seeded random rotation about the vector of ones."""
    random = np.random.default_rng(0)
    first, second = (
        np.linalg.qr(np.column_stack([np.ones(channels), random.normal(size=(channels, channels - 1))]))[0]
        for _ in range(2)
    )
    return (first @ second.T).astype(np.float32)


def _rotated_layer(layer: Layer, stream: Stream) -> Operator:
    reads, writes = layer.input in stream and _absorbs(layer.op), layer.op.output in stream
    if not (reads or writes):
        return layer.op
    matrix, bias = layer.matrix, layer.bias
    if reads:
        channels = layer.input.shape[-1]
        matrix = (matrix.reshape(-1, channels) @ _rotation(channels).T).reshape(matrix.shape)
    if writes:
        matrix, bias = _rotation(layer.channels) @ matrix, _rotation(layer.channels) @ bias
    return layer.with_values(matrix, bias)


def _connected(graph: Graph, start: Tensor) -> set[Tensor]:
    found, pending = set(), [start]
    while pending:
        found.add(tensor := pending.pop())
        for op in (graph.producer(tensor), *graph.consumers(tensor)):
            if op and _commutes(op) and tensor in (tied := (op.output, *_wide_operands(op))):
                pending.extend(x for x in tied if not x.is_constant and x not in found)
    return found


def _without_dead_ends(graph: Graph, connected: set[Tensor]) -> Stream:
    """What no layer or norm will read need not be rotated."""
    kept = set[Tensor]()
    for op in reversed(graph.operators):
        if _takes_rotated(graph, op, kept):
            kept.update(connected.intersection(op.operands))
    return frozenset(kept)


def _can_rotate(graph: Graph, stream: Stream) -> bool:
    if any(x.quantization or not _FEWEST_CHANNELS <= x.shape[-1] <= _MOST_CHANNELS for x in stream):
        return False
    if not all((op := graph.producer(x)) and (_commutes(op) or _can_write(op)) for x in stream):
        return False
    norms = sum(_sums_squares(graph, op) for op in {op for x in stream for op in graph.consumers(x)})
    restored = [x for x in stream if _is_read_plainly(graph, x, stream)]
    return len(restored) * _NORMS_FOR_AN_OPERATOR <= norms and all(x.rank == 4 for x in restored)


def _is_read_plainly(graph: Graph, tensor: Tensor, stream: Stream) -> bool:
    return tensor in graph.outputs or not all(_takes_rotated(graph, op, stream) for op in graph.consumers(tensor))


def _takes_rotated(graph: Graph, op: Operator, stream: Stream | set[Tensor]) -> bool:
    return _absorbs(op) or _sums_channels(op) or _sums_squares(graph, op) or (_commutes(op) and op.output in stream)


def _mixes_channels(op: Operator) -> Layer | None:
    layer = layer_of(op)
    return layer if layer and not (layer.is_depthwise or layer.is_settled) and groups(op) == 1 else None


def _absorbs(op: Operator) -> bool:
    return bool((layer := _mixes_channels(op)) and layer.depth % layer.input.shape[-1] == 0)


def _can_write(op: Operator) -> bool:
    return bool((layer := _mixes_channels(op)) and op.activation == "NONE" and op.output.shape[-1] == layer.channels)


def _sums_channels(op: Operator) -> bool:
    if layer := layer_of(op):
        return layer.channels == 1 and layer.depth == layer.input.shape[-1] and not np.ptp(layer.matrix)
    return op.kind in ("MEAN", "SUM") and op.input(1).is_constant and is_last_axis(op.input(1).values, op.input(0))


def _sums_squares(graph: Graph, op: Operator) -> bool:
    is_square = op.kind == "MUL" and op.input(0) is op.input(1) and op.activation == "NONE"
    return is_square and op.output not in graph.outputs and all(map(_sums_channels, graph.consumers(op.output)))


def _wide_operands(op: Operator) -> list[Tensor]:
    """The others have one value for all the channels, which the rotation keeps."""
    return [x for x in real_inputs(op) if x.shape[-1:] not in ((), (1,))]


def _commutes(op: Operator) -> bool:
    """Whether the operator treats all the channels alike, and linearly."""
    if len(op.outputs) != 1 or op.activation != "NONE":
        return False
    wide = _wide_operands(op)
    if not wide or any(x.shape[-1:] != op.output.shape[-1:] for x in wide):
        return False
    if op.kind == "MUL":
        return len(wide) == 1
    if op.kind == "TRANSPOSE":
        return bool(op.input(1).values[-1] == op.output.rank - 1)
    if op.kind in ("MEAN", "SUM"):
        return not _sums_channels(op)
    if op.kind == "STRIDED_SLICE":
        return bool((op.input(3).values > 0).all())
    return op.kind in _PER_POSITION
