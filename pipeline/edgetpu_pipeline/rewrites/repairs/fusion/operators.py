"""An operator with an 8-bit kernel takes the grids around it.

    QUANTIZE(ADD(DEQUANTIZE(a), DEQUANTIZE(b)))  ->   ADD(a, b)

A pool cannot change the grid, so an average that does becomes an operator that can, and is rounded only once.

    QUANTIZE(AVERAGE_POOL_2D(DEQUANTIZE(x)))     ->   MEAN(x), or DEPTHWISE_CONV_2D(x, equal weights)
"""

import numpy as np

from edgetpu_pipeline.graph import Operator, Quantization, Tensor
from edgetpu_pipeline.rewrites import grids
from edgetpu_pipeline.rewrites.arithmetic import AFFINE, uniform
from edgetpu_pipeline.rewrites.axes import windows
from edgetpu_pipeline.rewrites.draft import Draft
from edgetpu_pipeline.rewrites.edit import Edit
from edgetpu_pipeline.rewrites.engine import rewrite
from edgetpu_pipeline.rewrites.legal.large_average import averages_the_map
from edgetpu_pipeline.rewrites.repairs.fusion.operands import (
    add_writing,
    in_type,
    rounded_by,
    steps_of,
    stored_constant,
)

_IN_EITHER_TYPE = (*AFFINE, "MAXIMUM", "MINIMUM", "LOGISTIC", "TANH", "SOFTMAX", "HARD_SWISH", "LEAKY_RELU", "PRELU")
# The others have no uint8 kernel in TFLite 2.5, or one that truncates.
_IN_INT8 = ("MEAN", "SUM", "RESIZE_BILINEAR", "BATCH_MATMUL", "SQUARED_DIFFERENCE", "ABS")
_WIDEST_KERNEL, _LONGEST_STRIDE = 7, 2  # Of the depthwise convolutions that are seen to map.


@rewrite("integer-operator", "The operator has an 8-bit kernel, and the source gives its grids.", ["QUANTIZE"])
def integer_operator(op: Operator, graph: Draft) -> Edit | None:
    if not (real := rounded_by(op, graph, *_IN_EITHER_TYPE, *_IN_INT8, "AVERAGE_POOL_2D")):
        return None
    reals = [x for x in dict.fromkeys(real.operands) if x.is_float]
    stored = {x: steps for x in reals if (steps := _exact_constant(x) if x.is_constant else steps_of(x, graph))}
    if len(stored) < len(reals):
        return None
    edit, dtype = Edit(real), "int8" if real.kind in _IN_INT8 else op.output.dtype
    integer = real.substitute({x: in_type(steps, dtype, edit) for x, steps in stored.items()})
    return add_writing(integer, op.output, dtype, edit)


@rewrite("rescaling-average", "A pool cannot change the grid, and a mean or a convolution can.", ["QUANTIZE"])
def rescaling_average(op: Operator, graph: Draft) -> Edit | None:
    pool = rounded_by(op, graph, "AVERAGE_POOL_2D")
    if pool is None or not (steps := steps_of(x := pool.input(0), graph)) or grids.span(steps) == grids.span(op.output):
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


def _exact_constant(constant: Tensor) -> Tensor | None:
    """8 bits hold a constant that is on a grid already, or that has one value."""
    if not constant.quantization and (value := uniform(constant)) is not None and np.isfinite(value):
        constant = constant.but(quantization=Quantization.covering(value, value))
    return stored_constant(constant) if constant.quantization else None
