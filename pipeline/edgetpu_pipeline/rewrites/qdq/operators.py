"""An operator with an 8-bit kernel takes the qparams of the conversions around it.

    QUANTIZE(ADD(DEQUANTIZE(a), DEQUANTIZE(b)))  ->   ADD(a, b)

A pool cannot rescale, so an average that does becomes an operator that can, and is rounded only once.

    QUANTIZE(AVERAGE_POOL_2D(DEQUANTIZE(x)))     ->   MEAN(x), or DEPTHWISE_CONV_2D(x, equal weights)
    QUANTIZE(MEAN(DEQUANTIZE(x))), same qparams  ->   AVERAGE_POOL_2D(x)
"""

import numpy as np

from edgetpu_pipeline.graph import Operator, Quantization, Tensor
from edgetpu_pipeline.graph.qparams import span
from edgetpu_pipeline.rewrites.arithmetic import AFFINE, uniform
from edgetpu_pipeline.rewrites.axes import is_feature_map, windows
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite
from edgetpu_pipeline.rewrites.legalize.large_average import averages_the_map
from edgetpu_pipeline.rewrites.qdq.operands import add_writing, in_type, quantized_source, rounded_by, stored_constant

_IN_EITHER_TYPE = (*AFFINE, "MAXIMUM", "MINIMUM", "LOGISTIC", "TANH", "SOFTMAX", "HARD_SWISH", "LEAKY_RELU", "PRELU")
# The others have no uint8 kernel in TFLite 2.5, or one that truncates.
_IN_INT8 = ("MEAN", "SUM", "RESIZE_BILINEAR", "BATCH_MATMUL", "SQUARED_DIFFERENCE", "ABS")
_WIDEST_POOL = 42  # That is seen to map.
_WIDEST_KERNEL, _LONGEST_STRIDE = 7, 2  # Of the depthwise convolutions that are seen to map.


@rewrite("integer-operator", "The operator has an 8-bit kernel, and the source gives its qparams.", ["QUANTIZE"])
def integer_operator(op: Operator, graph: Draft) -> Edit | None:
    if not (real := rounded_by(op, graph, *_IN_EITHER_TYPE, *_IN_INT8, "AVERAGE_POOL_2D")):
        return None
    reals = [x for x in dict.fromkeys(real.operands) if x.is_float]
    stored = {
        x: quantized
        for x in reals
        if (quantized := _exact_constant(x) if x.is_constant else quantized_source(x, graph))
    }
    if len(stored) < len(reals):
        return None
    edit, dtype = Edit(real), "int8" if real.kind in _IN_INT8 else op.output.dtype
    integer = real.substitute({x: in_type(quantized, dtype, edit) for x, quantized in stored.items()})
    return add_writing(integer, op.output, dtype, edit)


@rewrite("rescaling-average", "A pool cannot rescale, and a mean or a convolution can.", ["QUANTIZE"])
def rescaling_average(op: Operator, graph: Draft) -> Edit | None:
    pool = rounded_by(op, graph, "AVERAGE_POOL_2D")
    if (
        pool is None
        or not (quantized := quantized_source(x := pool.input(0), graph))
        or span(quantized) == span(op.output)
    ):
        return None
    edit = Edit(pool)
    (height, down), (width, across) = windows(pool)
    is_small = max(height, width) <= _WIDEST_KERNEL and max(down, across) <= _LONGEST_STRIDE
    if averages_the_map(pool):
        edit.reduce("MEAN", x, (1, 2), out=pool.output)
    elif is_small and pool.options["padding"] == "VALID" and pool.activation == "NONE":
        share = 1 / (height * width)
        weights = edit.constant(np.full((1, height, width, x.shape[3]), share), quantization=Quantization.of(share))
        edit.conv(x, weights, depthwise=True, stride=(down, across), padding="VALID", out=pool.output)
    else:
        return None
    return edit.add(op)


@rewrite(
    "plain-average", "With equal qparams a pool rounds correctly, and the mean of TFLite 2.5 does not.", ["QUANTIZE"]
)
def plain_average(op: Operator, graph: Draft) -> Edit | None:
    mean = rounded_by(op, graph, "MEAN")
    if (
        mean is None
        or not (quantized := quantized_source(x := mean.input(0), graph))
        or span(quantized) != span(op.output)
    ):
        return None
    if not (is_feature_map(x) and averages_the_map(mean) and max(x.shape[1:3]) <= _WIDEST_POOL):
        return None
    edit = Edit(mean)
    pooled = edit.pool("AVERAGE_POOL_2D", x, (x.shape[1], x.shape[2]), (1, 1))
    return edit.add(op.with_input(0, edit.shaped(pooled, mean.output.shape)))


def _exact_constant(constant: Tensor) -> Tensor | None:
    """The constant in int8, if that is exact: it has qparams already, or only one value."""
    if not constant.quantization and (value := uniform(constant)) is not None and np.isfinite(value):
        constant = constant.but(quantization=Quantization.covering(value, value))
    return stored_constant(constant) if constant.quantization else None
