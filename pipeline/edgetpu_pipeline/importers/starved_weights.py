"""Finds layers in which a few wide channels set the per-tensor scale, so that the others span only a few LSB."""

from dataclasses import dataclass

import numpy as np

from edgetpu_pipeline.graph import Graph, Operator
from edgetpu_pipeline.graph.kinds import WEIGHTED

MOST_STEPS = 3  # Either way from zero.
_LEAST_SHARE = 0.75  # Up to half of a healthy layer's channels may be dead.


@dataclass(frozen=True)
class StarvedLayer:
    layer: str
    starved: int
    channels: int


def starved_layers(graph: Graph) -> list[StarvedLayer]:
    """Requantizing cannot repair these layers, because the original weights are lost."""
    found = [layer for op in graph.operators if op.kind in WEIGHTED and (layer := _counted(op))]
    return [layer for layer in found if layer.starved >= _LEAST_SHARE * layer.channels]


def _counted(op: Operator) -> StarvedLayer | None:
    weights = op.input(1)
    if not (weights.is_constant and weights.quantization) or weights.quantization.per_channel or weights.sparsity:
        return None
    by_channel = np.moveaxis(weights.values, op.channel_axis, 0)
    lsb = np.abs(by_channel).reshape(len(by_channel), -1).max(axis=1) / weights.quantization.scale
    return StarvedLayer(op.origin, int((np.rint(lsb) <= MOST_STEPS).sum()), len(lsb))
