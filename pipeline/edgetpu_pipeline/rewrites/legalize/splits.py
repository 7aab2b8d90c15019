"""A split that does not map becomes one slice for each part.

    SPLIT_V(x, [2, 6]), UNPACK(x), SPLIT(x, axis 0)  ->   STRIDED_SLICE(x), STRIDED_SLICE(x), ...

The tensor is seen as a feature map first, so that no slice is taken along the batch.
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.arithmetic import is_real
from edgetpu_pipeline.rewrites.axes import along, axis_of, map_with_axis
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("splits", "Slices of a feature map are proven to map.", ["SPLIT", "SPLIT_V", "UNPACK"], for_unmapped=True)
def splits(op: Operator, graph: Draft) -> Edit | None:
    x, axis = op.data_input, axis_of(op)
    if axis is None or not is_real(x) or not all(part.size for part in op.outputs):
        return None
    new = Edit(op)
    view, axis = map_with_axis(x.shape, axis)
    x, start = new.shaped(x, view), 0
    for part in op.outputs:
        stop = start + part.size * view[axis] // x.size
        new.copy(new.sliced(x, along(x, axis, range(start, stop))), part)
        start = stop
    return new
