"""Chooses where to cut, and in which form to end the body, by the predicted time of the whole frame.

Outputs cost more than anything else on the link, and a softmax runs on one slow core of the Edge TPU. So an upsampling
or a large softmax can be quicker on the host. It runs in float there, which loses no accuracy.

    before:  CONV_2D -> RESIZE_BILINEAR -> y            before:  TRANSPOSE_CONV (2x2, stride 2, to 1 channel) -> y
    body:    CONV_2D                                    body:    CONV_2D (1x1, to 4 channels)
    tail:    RESIZE_BILINEAR -> y                       tail:    DEPTH_TO_SPACE -> y
"""

from collections.abc import Collection, Iterator

import numpy as np

from edgetpu_pipeline.edgetpu.target.hosts import HOSTS
from edgetpu_pipeline.edgetpu.target.latency import frame_milliseconds
from edgetpu_pipeline.edgetpu.target.workload import workload
from edgetpu_pipeline.graph import Builder, Graph, Operator
from edgetpu_pipeline.graph.kinds import CLAMPS
from edgetpu_pipeline.graph.layers import can_rescale
from edgetpu_pipeline.records.mapping import HostName
from edgetpu_pipeline.rewrites.region import trailing_operators

_WORTH_MOVING = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "DEPTH_TO_SPACE", "TILE", "SOFTMAX")
_ACTIVATIONS = ("LOGISTIC", "TANH", *CLAMPS)
_MOST_CANDIDATES = 16  # Each costs a pass over the graph.
# A smaller saving is within the estimate's error, and not worth a tail.
_LEAST_MILLISECONDS = 0.5
_LEAST_SHARE = 0.05


def cheapest_cut(graph: Graph, in_tail: Collection[Operator], host: HostName) -> tuple[Graph, list[Operator]]:
    """The graph in its cheapest form, and the operators at which its tail should start besides those `in_tail`."""
    taken, starts = set(in_tail), []
    for _ in range(_MOST_CANDIDATES):
        now = _time(graph, taken, host)
        options = [(form, op, taken | form.downstream([op])) for form, op in _candidates(graph, taken)]
        times = [_time(form, tail, host) for form, _, tail in options]
        if not times or now - min(times) < max(_LEAST_MILLISECONDS, _LEAST_SHARE * now):
            break
        graph, start, taken = options[int(np.argmin(times))]
        starts.append(start)
    return graph, starts


def _time(graph: Graph, in_tail: Collection[Operator], host: HostName) -> float:
    """Weights stream alike wherever the cut is, so they are left out."""
    return frame_milliseconds(workload(graph, [op for op in graph.operators if op not in in_tail], 0), HOSTS[host])


def _candidates(graph: Graph, taken: Collection[Operator]) -> Iterator[tuple[Graph, Operator]]:
    trailing = set(trailing_operators(graph))
    found = [
        op
        for op in graph.operators
        if (op in trailing and op not in taken and op.kind in _WORTH_MOVING)
        or (_is_pixel_shuffle(op) and trailing.issuperset(graph.consumers(op.output)))
    ]
    for op in sorted(found, key=lambda op: -op.output.size)[:_MOST_CANDIDATES]:
        if op.kind != "TRANSPOSE_CONV":
            yield graph, op
            continue
        after = graph.sole_consumer(op.output)
        activation = after if after and after.kind in _ACTIVATIONS and after not in taken else None
        form = _as_pixel_shuffle(op, activation)
        yield graph.splice({op: form} | ({activation: []} if activation else {})), form[-1]


def _is_pixel_shuffle(op: Operator) -> bool:
    """Whether a float transposed convolution turns each position into a square of its own."""
    if op.kind != "TRANSPOSE_CONV" or not can_rescale(op) or op.output.dtype != "float32" or op.output.quantization:
        return False
    side = op.options["stride_h"]
    is_tiling = side > 1 and (*op.input(1).shape[1:3], op.options["stride_w"]) == (side, side, side)
    return is_tiling and op.output.shape[1:3] == tuple(side * size for size in op.data_input.shape[1:3])


def _as_pixel_shuffle(op: Operator, activation: Operator | None) -> list[Operator]:
    """The activation stays in the body, so that the quantizer goes on judging the values that the user reads."""
    weights, side, new = op.input(1).values, op.options["stride_h"], Builder(op.origin)
    rows = weights.transpose(1, 2, 0, 3).reshape(-1, 1, 1, weights.shape[3])
    bias = np.tile(op.bias.values.ravel(), side**2) if op.bias else np.zeros(len(rows), np.float32)
    packed = new.conv(op.data_input, rows, bias, activation=op.activation)
    if activation:
        packed = new.unary(activation.kind, packed)
    new.emit("DEPTH_TO_SPACE", [packed], op.output.shape, (activation or op).output, block_size=side)
    return list(new.operators)
