"""Arithmetic between dense layers stays at rank 4, where it is proven to map, and the reshapes around it cancel.

    RESHAPE(ADD(RESHAPE(a, 1x16x32), b), 1x1x16x32)  ->   ADD(a, RESHAPE(b, 1x1x16x32))

Dense layers become convolutions of rank 4, and would otherwise each have a reshape on both sides.
"""

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.rewrites.arithmetic import MAPPING_ELEMENTWISE, is_real
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("sequences", "Arithmetic is proven to map at rank 4, and needs no reshapes there.", MAPPING_ELEMENTWISE)
def sequences(op: Operator, graph: Draft) -> Edit | None:
    if op.output.rank >= 4 or not all(map(is_real, (*op.operands, op.output))):
        return None
    reshapes = [graph.producer(tensor, "RESHAPE") for tensor in op.computed_inputs]
    if not any(each and each.input(0).shape == _at_rank_4(each.output) for each in reshapes):
        return None
    new = Edit(op)
    result = new.like(op.output, _at_rank_4(op.output))
    lifted = op.substitute({**{t: new.shaped(t, _at_rank_4(t)) for t in op.computed_inputs}, op.output: result})
    return new.add(lifted).copy(result, op.output) if graph.maps(lifted) else None


def _at_rank_4(tensor: Tensor) -> tuple[int, ...]:
    return (1,) * (4 - tensor.rank) + tensor.shape
