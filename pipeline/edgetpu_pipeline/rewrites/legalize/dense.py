"""A dense layer becomes a 1x1 convolution.

    FULLY_CONNECTED(x, w)  ->   RESHAPE(CONV_2D(RESHAPE(x), w as 1x1))

The runtime of 2021 misreads a FULLY_CONNECTED that has a scale for each unit, and one scale for all loses accuracy.
A convolution has a scale for each, and it maps for any number of rows. A layer that is already quantized with one
scale, and that maps, stays.
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.graph.layers import has_weights
from edgetpu_pipeline.rewrites.arithmetic import is_real
from edgetpu_pipeline.rewrites.axes import as_feature_map
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

# The deepest convolutions in common networks. A FULLY_CONNECTED is seen to map with 94,400 inputs.
_MOST_CHANNELS = 4096


@rewrite("dense", "As a 1x1 convolution, Dense maps and is right on old runtimes.", ["FULLY_CONNECTED"])
def dense(op: Operator, graph: Draft) -> Edit | None:
    if not has_weights(op) or not is_real(op.output):
        return None
    weights = op.input(1)
    wants_more_scales = weights.quantization.per_channel if weights.quantization else weights.shape[1] <= _MOST_CHANNELS
    if graph.maps(op) and not wants_more_scales:
        return None
    if graph.improves(op, new := as_convolution(op)):
        return new
    return _with_two_dimensions(op) if op.options["keep_num_dims"] else None


def as_convolution(op: Operator) -> Edit:
    x, weights = op.input(0), op.input(1)
    units, depth = weights.shape
    outer = x.shape[:-1] if x.shape[-1] == depth else (x.size // depth,)
    rows = (*as_feature_map((*outer, max(units, depth)))[:3], depth)  # The wider side decides whether a row is folded.
    new = Edit(op)
    result = new.like(op.output, (*rows[:3], units))
    kernel = new.shaped(weights, (units, 1, 1, depth))
    new.conv(new.shaped(x, rows), kernel, op.bias, padding="VALID", activation=op.activation, out=result)
    return new.copy(result, op.output)


def _with_two_dimensions(op: Operator) -> Edit:
    new = Edit(op)
    units = op.output.shape[-1]
    result = new.like(op.output, (op.output.size // units, units))
    return new.add(op.with_options(keep_num_dims=False).but(outputs=(result,))).copy(result, op.output)
