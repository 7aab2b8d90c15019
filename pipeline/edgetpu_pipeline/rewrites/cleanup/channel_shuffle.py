"""A fixed choice of channels moves into the weights before it or after it.

    GATHER(CONV_2D(x, w), channels)   ->   CONV_2D(x, those rows of w)
    CONV_2D(GATHER(x, channels), w)   ->   CONV_2D(x, w with its columns reordered)
    SPLIT(GATHER(x, channels))        ->   GATHER(x, the first half), GATHER(x, the second half)

GATHER does not map, and in the weights a shuffle costs nothing. It passes through a depthwise convolution.
"""

import numpy as np

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.kinds import SLICES
from edgetpu_pipeline.graph.layers import groups, has_weights, holding, take_outputs
from edgetpu_pipeline.rewrites.axes import along, axis_of, slice_ranges
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("channel-shuffle", "Weights can take the channels in any order.", ["GATHER"])
def channel_shuffle(op: Operator, graph: Draft) -> Edit | None:
    if not (picks := picked_channels(op)):
        return None
    x, (channels,) = op.input(0), picks
    new = Edit(op)
    layer = graph.private_producer(x, "CONV_2D", "FULLY_CONNECTED")
    if layer and has_weights(layer) and groups(layer) == 1:
        return new.add(take_outputs(layer, channels).but(outputs=op.outputs))
    readers = graph.consumers(op.output)
    absorbed = [_absorb(reader, x, channels, new) for reader in readers]
    if not any(absorbed):
        return None
    return new.add(op)  # For the other readers, if there are any.


def picked_channels(op: Operator) -> list[np.ndarray]:
    """For each output, the channels that it takes, if picking channels is all that the operator does."""
    x = op.data_input
    if op.computed_inputs != (x,) or not x.rank or any(out.shape[:-1] != x.shape[:-1] for out in op.outputs):
        return []
    every = np.arange(x.shape[-1])
    if op.kind == "GATHER" and axis_of(op) == x.rank - 1 and op.input(1).rank == 1:
        return [every[op.input(1).values]]
    if op.kind in ("SPLIT", "SPLIT_V") and axis_of(op) == x.rank - 1:
        return np.split(every, np.cumsum([out.shape[-1] for out in op.outputs[:-1]], dtype=int))
    if op.kind in SLICES and (ranges := slice_ranges(op)) and ranges == along(x, x.rank - 1, ranges[-1]):
        return [np.array(ranges[-1])]
    return []


def _absorb(reader: Operator, x: Tensor, channels: np.ndarray, new: Edit) -> bool:
    """Let `reader` read `x` itself, if it can."""
    if picks := picked_channels(reader):
        for pick, out in zip(picks, reader.outputs, strict=True):
            new.gather(x, channels[pick], x.rank - 1, out)
        return True
    # Channels that are left out become weights of zero, which pays only while they are at most half.
    distinct = len(set(channels.tolist())) == len(channels) >= x.shape[-1] / 2
    if not (distinct and has_weights(reader) and reader.input(1).shape[-1] == len(channels)):
        return False
    if reader.kind != "DEPTHWISE_CONV_2D":
        weights = np.zeros((*reader.input(1).shape[:-1], x.shape[-1]), np.float32)
        weights[..., channels] = reader.input(1).values
        new.add(reader.with_input(1, holding(reader.input(1), weights)).substitute({reader.data_input: x}))
        return True
    if len(channels) != x.shape[-1]:
        return False
    unshuffled = new.like(reader.output)
    new.add(take_outputs(reader, np.argsort(channels)).with_input(0, x).but(outputs=(unshuffled,)))
    new.gather(unshuffled, channels, 3, reader.output)
    return True
