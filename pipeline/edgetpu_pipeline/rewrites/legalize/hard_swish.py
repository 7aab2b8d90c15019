"""Hard-swish from its definition, x * relu6(x + 3) / 6.

    HARD_SWISH(x)  ->   MUL(x, MUL(ADD(x, 3, RELU6), 1/6))

The sixth is taken of the gate, whose 256 levels stay as they are. Where only float layers read the result, it moves
into their weights instead, which saves an operator.
"""

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.graph.layers import can_rescale
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("hard-swish", "HARD_SWISH does not map; ADD and MUL do.", ["HARD_SWISH"], for_unmapped=True)
def hard_swish(op: Operator, graph: Draft) -> Edit | None:
    x, y = op.input(0), op.output
    new = Edit(op)
    gate = new.binary("ADD", x, 3.0, activation="RELU6")
    if y.quantization or y in graph.outputs or not all(map(can_rescale, graph.consumers(y))):
        new.binary("MUL", x, new.binary("MUL", gate, 1 / 6), y)
    else:
        new.binary("MUL", new.binary("MUL", x, gate), 1 / 6, y)
    return new
