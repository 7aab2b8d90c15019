"""A float layer whose input, weights and output have qparams becomes an integer layer.

    QUANTIZE(CONV_2D(DEQUANTIZE(x), weights with qparams, bias))  ->   CONV_2D(x, 8-bit weights, int32 bias)

Only the int8 kernels take a scale for each channel, and only the uint8 kernels a zero point in the weights. Where the
activations have the other type, a QUANTIZE on either side changes it, and no value.

`round_weights` serves the layers whose weights TFLite cannot take: they are float, or have 16 bits, blocks of scales,
or a zero point for each channel. All the ranges are known, so it needs no data.
"""

import numpy as np

from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.kinds import WEIGHTED
from edgetpu_pipeline.graph.layers import has_weights
from edgetpu_pipeline.graph.qparams import product_scales, quantized_weights, retyped
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.rewrites import AppliedRewrite
from edgetpu_pipeline.rewrites.engine import Draft, Edit, Rewritten, rewrite
from edgetpu_pipeline.rewrites.qdq.operands import add_writing, in_type, quantized_source, rounded_by, stored_constant
from edgetpu_pipeline.rewrites.repairs.bias import with_int32_bias
from edgetpu_pipeline.support.wording import counted, few

_SAME_SCALE = 1e-6  # A product of two scales, rounded to float32 in one order or another.
_ROUNDING_REASON = (
    "Weights that are float, or have qparams that TFLite lacks, are rounded to int8 with a scale for each channel."
)
_IN_INT8 = Tensor("like", (), "int8")


def layer_between_qdq(quantize: Operator, graph: Draft) -> Operator | None:
    """The float layer that `quantize` rounds, if its input comes from a DEQUANTIZE."""
    layer = rounded_by(quantize, graph, *WEIGHTED)
    return layer if layer and has_weights(layer) and quantized_source(layer.data_input, graph) else None


@rewrite("integer-layer", "The layer keeps the source's integer weights, bias and qparams.", ["QUANTIZE"])
def integer_layer(op: Operator, graph: Draft) -> Edit | None:
    if not (layer := layer_between_qdq(op, graph)) or not (qparams := layer.input(1).quantization):
        return None
    x, weights = quantized_source(layer.data_input, graph), stored_constant(layer.input(1))
    assert x
    dtype = "int8" if qparams.per_channel else "uint8" if qparams.zero_point else x.dtype
    edit = Edit(layer)
    layer = layer.substitute({layer.data_input: in_type(x, dtype, edit), layer.input(1): retyped(weights, dtype)})
    return add_writing(layer if _can_keep_bias(layer) else with_int32_bias(layer), op.output, dtype, edit)


def _can_keep_bias(layer: Operator) -> bool:
    """Whether the bias has the products' scale, and fits in int32 together with their largest sum."""
    bias = layer.bias
    if bias is None or bias.data is None or not (bias.is_quantized and bias.quantization):
        return False
    own, needed = np.array(bias.quantization.scales), product_scales(layer.data_input, layer.input(1))
    if own.shape != needed.shape or not np.allclose(own, needed, rtol=_SAME_SCALE, atol=0):
        return False
    return bool((np.abs(bias.data.astype(np.int64)) + _largest_sums(layer) <= np.iinfo(np.int32).max).all())


def _largest_sums(layer: Operator) -> np.ndarray:
    weights: Tensor = layer.input(1)
    assert weights.data is not None and weights.quantization
    sizes = np.abs(weights.data.astype(np.int16) - weights.quantization.zero_points[0])
    others = tuple(axis for axis in range(weights.rank) if axis != layer.channel_axis)
    return sizes.sum(others, np.int64) * 255


def round_weights(graph: Graph) -> Rewritten:
    draft = Draft(graph)
    layers = [layer for op in draft.operators(["QUANTIZE"]) if (layer := layer_between_qdq(op, draft))]
    if not layers:
        return Rewritten(graph)
    rounded = {layer: _rounded(layer) for layer in layers}
    changes = {layer.origin: _change(layer.input(1), weights) for layer, weights in rounded.items()}
    graph = graph.splice({layer: [layer.with_input(1, weights)] for layer, weights in rounded.items()})
    applied = AppliedRewrite(name="rounded-weights", reason=_ROUNDING_REASON, layers=tuple(changes), exact=False)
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
        message=f"The weights of {counted(len(changes), 'layer')} ({few(changes)}) were float, or had qparams that "
        f"TFLite lacks, such as a zero point for each channel. Rounding them to int8 changes them by up to "
        f"{changes[worst]:.2%} of their root mean square, in {worst}.",
        remedy="Weights stay exact if they have 8 bits or fewer, and are symmetric or have one scale.",
        level="info",
    )
