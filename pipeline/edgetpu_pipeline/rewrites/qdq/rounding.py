"""Rounds the weights of a layer that lies between two grids, but has no 8-bit weights that TFLite can take.

They are float, or have 16 bits, blocks of scales, or a zero point for each channel. All the ranges are known, so this
needs no data.
"""

import numpy as np

from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.qparams import quantized_weights
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.rewrites import AppliedRewrite
from edgetpu_pipeline.rewrites.draft import Draft
from edgetpu_pipeline.rewrites.engine import Rewritten
from edgetpu_pipeline.rewrites.qdq.layers import layer_between_grids
from edgetpu_pipeline.support.wording import counted, few

_REASON = "Weights that are float, or on a grid that TFLite lacks, are rounded to int8 with a scale for each channel."
_IN_INT8 = Tensor("like", (), "int8")


def round_weights(graph: Graph) -> Rewritten:
    draft = Draft(graph)
    layers = [layer for op in draft.operators(["QUANTIZE"]) if (layer := layer_between_grids(op, draft))]
    if not layers:
        return Rewritten(graph)
    rounded = {layer: _rounded(layer) for layer in layers}
    changes = {layer.origin: _change(layer.input(1), weights) for layer, weights in rounded.items()}
    graph = graph.splice({layer: [layer.with_input(1, weights)] for layer, weights in rounded.items()})
    applied = AppliedRewrite(name="rounded-weights", reason=_REASON, layers=tuple(changes), exact=False)
    return Rewritten(graph, (applied,), notices=(_notice(changes),))


def _rounded(layer: Operator) -> Tensor:
    stored = quantized_weights(layer.input(1), _IN_INT8, layer.channel_axis)
    return Tensor.constant(stored.name, stored.values, stored.quantization)


def _change(old: Tensor, new: Tensor) -> float:
    return float(np.linalg.norm(new.values - old.values) / (np.linalg.norm(old.values) or 1))


def _notice(changes: dict[str, float]) -> Notice:
    worst = max(changes, key=changes.__getitem__)
    return Notice(
        code="weights_rounded",
        message=f"The weights of {counted(len(changes), 'layer')} ({few(changes)}) were float, or on a grid that "
        f"TFLite lacks, such as one with a zero point for each channel. Rounding them to int8 changes them by up to "
        f"{changes[worst]:.2%} of their root mean square, in {worst}.",
        remedy="Weights stay exact if they have 8 bits or fewer, and are symmetric or have one scale.",
        level="info",
    )
