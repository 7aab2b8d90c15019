"""What one operator asks of the Edge TPU: arithmetic, cycles and room in the cache.

Sixteen tiles share a feature map, 4 by 4. Each reads a word of 4 channels in a cycle, for 64 output channels at once.
The counts leave out the movement of data between tiles, so they are a lower bound.
"""

import math

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.kinds import JOINS, RESHAPING, SLICES, SPLITS, WEIGHTED

_TILES_A_SIDE = 4
_WORD = 4
_LANES = 64
_BYTES_BESIDE_WEIGHTS = 8  # For each output channel.
_SOFTMAX_CYCLES = 57  # For each element, on one scalar core.
_ONLY_MOVING = frozenset({*RESHAPING, *SLICES, *SPLITS, *JOINS, "PAD"})


def macs(op: Operator) -> int:
    """Multiply-accumulates. Operators without weights or a matrix product count for none."""
    match op.kind:
        case "CONV_2D" | "FULLY_CONNECTED":
            return op.output.size * math.prod(op.input(1).shape[1:])
        case "DEPTHWISE_CONV_2D":
            return op.output.size * math.prod(op.input(1).shape[1:3])
        case "TRANSPOSE_CONV":
            return op.data_input.size * math.prod(op.input(1).shape[:3])
        case "BATCH_MATMUL":
            return op.output.size * op.input(0).shape[-2 if op.options.get("adj_x") else -1]
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            return math.prod(op.input(0).shape[:-1]) * sum(weights.size for weights in op.inputs[1:9] if weights)
    return 0


def cycles(op: Operator) -> int:
    if op.kind in _ONLY_MOVING or not op.outputs:
        return 0
    match op.kind:
        case "CONV_2D" | "TRANSPOSE_CONV":
            positions = _positions(op.output if op.kind == "CONV_2D" else op.data_input)
            return positions * _words_of_a_filter(op) * _groups(op.input(1).shape[0], _LANES)
        case "FULLY_CONNECTED":  # One vector has no positions to share out, so the tiles share its outputs.
            lanes = _LANES * _TILES_A_SIDE**2
            return math.prod(op.output.shape[:-1]) * _words_of_a_filter(op) * _groups(op.input(1).shape[0], lanes)
        case "DEPTHWISE_CONV_2D":
            return _words(op.output) * math.prod(op.input(1).shape[1:3])
        case "AVERAGE_POOL_2D" | "MAX_POOL_2D":
            return _words(op.output) * op.options.get("filter_height", 1) * op.options.get("filter_width", 1)
        case "ADD" | "SUB" | "MUL" if len(op.computed_inputs) == 2:
            return _words(op.output) * (8 if op.kind == "MUL" else 4)
        case "SOFTMAX":
            return op.output.size * _SOFTMAX_CYCLES
    # No cycles are known for the rest. They count as a pass over their largest tensor, or as their arithmetic.
    return max(*map(_words, (*op.computed_inputs, *op.outputs)), macs(op) // (_WORD * _LANES))


def written_words(op: Operator) -> int:
    """The results of a layer with weights, which take time to write beyond their arithmetic."""
    return _words(op.output) if op.kind in WEIGHTED else 0


def cache_bytes(op: Operator) -> int:
    """The room that an operator's constants take in the cache, with their padding."""
    if op.kind not in WEIGHTED or len(op.input(1).shape) < 2:
        return sum(tensor.size for tensor in op.operands if is_parameter(tensor))
    if op.input(1) in op.computed_inputs and not op.input(1).is_float:  # Float weights may be unpacked at run time.
        return 0
    shape = op.input(1).shape
    if op.kind == "DEPTHWISE_CONV_2D":
        return _padded(shape[-1], _WORD) * (_WORD * math.prod(shape[1:3]) + _BYTES_BESIDE_WEIGHTS)
    return _padded(shape[0], _LANES) * (_WORD * _words_of_a_filter(op) + _BYTES_BESIDE_WEIGHTS)


def is_parameter(tensor: Tensor) -> bool:
    """Whether a tensor holds constant values, as opposed to a shape or an axis."""
    return tensor.is_constant and bool(tensor.is_float or tensor.quantization)


def returned_bytes(shape: tuple[int, ...]) -> int:
    """An output's channels are padded to a word, so a map of one channel sends four times its size."""
    return math.prod(shape[:-1]) * _padded(math.prod(shape[-1:]), _WORD)


def _words_of_a_filter(op: Operator) -> int:
    shape = op.input(1).shape
    return math.prod(shape[1:-1]) * _groups(shape[-1], _WORD)


def _positions(tensor: Tensor) -> int:
    """Those of a feature map that fall to one tile."""
    *batch, height, width, _ = (1, 1, 1, *tensor.shape)
    return math.prod(batch) * _groups(height, _TILES_A_SIDE) * _groups(width, _TILES_A_SIDE)


def _words(tensor: Tensor) -> int:
    return _positions(tensor) * _groups(math.prod(tensor.shape[-1:]), _WORD)


def _groups(count: int, size: int) -> int:
    return -(-count // size)


def _padded(count: int, size: int) -> int:
    return _groups(count, size) * size
