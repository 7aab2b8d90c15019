"""Finds outlier channels: those so wide that their tensor's one scale leaves the other channels few levels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgetpu_pipeline.data.feeds import Feed
from edgetpu_pipeline.debug.comparison import activations, stored_feed
from edgetpu_pipeline.graph import Graph, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter

_OUTLIER_RATIO = 12  # Against the width that three quarters of the live channels stay within.
_FEWEST_CHANNELS = 4


@dataclass(frozen=True)
class Outlier:
    """`tensors` are where it shows: the layer that makes it, and those that hand it on."""

    layer: str
    tensors: tuple[str, ...]
    channels: tuple[int, ...]
    ratio: float


def find_outliers(graph: Graph, feeds: Sequence[Feed]) -> list[Outlier]:
    """In a float graph, the worst first."""
    widths = _channel_widths(graph, feeds)
    makers: dict[Tensor, Tensor] = {}
    found: dict[Tensor, tuple[tuple[int, ...], float]] = {}
    for op in graph.operators:
        for tensor in op.outputs:
            if tensor in widths and (wide := _wide_channels(widths[tensor])):
                found[tensor] = wide
                inherited = (x for x in op.computed_inputs if x in found and set(found[x][0]) & set(wide[0]))
                makers[tensor] = next((makers[x] for x in inherited), tensor)
    outliers = [
        Outlier(first.origin, tuple(tensor.name for tensor in makers if makers[tensor] is maker), *found[maker])
        for maker in dict.fromkeys(makers.values())
        if (first := graph.producer(maker))
    ]
    return sorted(outliers, key=lambda outlier: -outlier.ratio)


def _channel_widths(graph: Graph, feeds: Sequence[Feed]) -> dict[Tensor, np.ndarray]:
    # The channels of probabilities differ by nature, and that costs nothing.
    tensors = [
        tensor
        for tensor in activations(graph)
        if (op := graph.producer(tensor)) and op.kind not in ("SOFTMAX", "LOGISTIC") and tensor not in graph.outputs
        if tensor.rank > 1 and tensor.shape[-1] >= _FEWEST_CHANNELS
    ]
    widths = {tensor: np.zeros(tensor.shape[-1]) for tensor in tensors}
    run = Interpreter(graph.but(outputs=(*tensors, *graph.outputs)))
    for feed in feeds:
        for tensor, values in zip(tensors, run(stored_feed(graph, feed)), strict=False):
            peaks = np.abs(tensor.real(values)).reshape(-1, tensor.shape[-1]).max(axis=0)
            widths[tensor] = np.fmax(widths[tensor], peaks)
    return widths


def _wide_channels(widths: np.ndarray) -> tuple[tuple[int, ...], float] | None:
    live = widths[widths > widths.max() * 1e-6]
    if len(live) < _FEWEST_CHANNELS:
        return None
    usual = float(np.quantile(live, 0.75, method="lower"))
    wide = np.flatnonzero(widths > _OUTLIER_RATIO * usual)
    return (tuple(wide.tolist()), float(widths.max()) / usual) if wide.size else None
