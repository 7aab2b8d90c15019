"""A slice that does not map becomes plain slices of a feature map, one axis at a time.

    STRIDED_SLICE(x, new axes, an ellipsis or shrunk axes)  ->   RESHAPE(STRIDED_SLICE(x))
    x[:, ::2, ::2]                                          ->   MAX_POOL_2D(x, 1x1, stride 2)
    x[..., ::2], x[::-1]                                    ->   as for GATHER

The compiler takes no such masks and no negative strides, and strides above 1 only from version 16.
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.graph.kinds import SLICES
from edgetpu_pipeline.rewrites.arithmetic import is_real
from edgetpu_pipeline.rewrites.axes import is_feature_map, slice_ranges
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite
from edgetpu_pipeline.rewrites.legalize.gather import picked


@rewrite("slices", "Slices of a feature map with a stride of 1 are proven to map.", SLICES, for_unmapped=True)
def slices(op: Operator, graph: Draft) -> Edit | None:
    x, ranges = op.input(0), slice_ranges(op)
    if not ranges or not all(ranges) or not is_real(x):
        return None
    new = Edit(op)
    if is_feature_map(x) and ranges[3].step == 1 and min(each.step for each in ranges) > 0:
        x = new.sliced(x, [range(each[0], each[-1] + 1) for each in ranges])
        if (stride := (ranges[1].step, ranges[2].step)) != (1, 1):
            x = new.pool("MAX_POOL_2D", x, (1, 1), stride)
    else:
        for axis, indices in enumerate(ranges):
            if indices != range(x.shape[axis]):
                x = picked(x, indices, axis, new)
    new.copy(x, op.output)
    return new if all(graph.maps(each) for each in new.operators if each.kind != "RESHAPE") else None
