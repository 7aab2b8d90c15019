"""Operators that change nothing are removed.

    RESIZE_BILINEAR(x, the size of x)  ->   x
    ADD(x, 0), MUL(x, 1)               ->   x
    RELU(x that is never negative)     ->   x

Other rewrites count on this one, and do not check whether a pad or a slice of theirs does nothing.
"""

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.rewrites.arithmetic import AFFINE, REDUCTIONS, affine, lower_bound
from edgetpu_pipeline.rewrites.axes import integers, slice_ranges
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

# Each of these gives back its input if it gives back its shape.
_SHAPING = (
    *("RESHAPE", "SLICE", "PAD", "PADV2", "MIRROR_PAD", "TILE", "BROADCAST_TO", "CONCATENATION", "SPLIT", "SPLIT_V"),
    *("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "CAST", "QUANTIZE", *REDUCTIONS),
)


@rewrite("identities", "The operator changes nothing.", [*_SHAPING, *AFFINE, "STRIDED_SLICE", "GATHER", "RELU"])
def identities(op: Operator, graph: Draft) -> Edit | None:
    if len(op.outputs) != 1 or len(op.computed_inputs) != 1:
        return None
    x, y = op.computed_inputs[0], op.output
    if (x.shape, x.dtype) != (y.shape, y.dtype) or (x.is_quantized and x.quantization != y.quantization):
        return None
    clamp = op.kind if op.kind == "RELU" else op.activation
    if not _keeps_values(op, x) or not (clamp == "NONE" or (clamp == "RELU" and lower_bound(x, graph) >= 0)):
        return None
    if op.kind == "RESHAPE" and y in graph.outputs and not graph.is_internal(x):
        return None  # An output needs an operator of its own.
    return Edit(op).forward(y, x)


def _keeps_values(op: Operator, x: Tensor) -> bool:
    if op.kind in AFFINE:
        return (line := affine(op)) is not None and line.is_identity
    if op.kind == "STRIDED_SLICE":
        return slice_ranges(op) == [range(size) for size in x.shape]
    if op.kind == "GATHER":
        return integers(op.input(1)) == tuple(range(x.shape[op.options["axis"]]))
    return op.kind == "CONCATENATION" or x is op.data_input
