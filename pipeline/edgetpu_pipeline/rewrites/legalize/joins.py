"""PACK, and a concatenation of a rank that does not map, as a concatenation of feature maps.

    PACK(a, b)  ->   RESHAPE(CONCATENATION(RESHAPE(a), RESHAPE(b)))

Stacking feature maps makes a rank of 5. The reshape after it cancels with the one that usually follows.
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.arithmetic import is_real
from edgetpu_pipeline.rewrites.axes import axis_of, map_with_axis, resized
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("joins", "Feature maps are proven to concatenate.", ["PACK", "CONCATENATION"], for_unmapped=True)
def joins(op: Operator, graph: Draft) -> Edit | None:
    y = op.output
    view, axis = map_with_axis(y.shape, axis_of(op) or 0)
    if not is_real(y) or op.activation != "NONE" or (op.kind == "CONCATENATION" and view == y.shape):
        return None
    new = Edit(op)
    parts = [new.shaped(part, resized(view, axis, part.size * view[axis] // y.size)) for part in op.operands]
    return new.joined(parts, axis, y)
