"""A selection by a constant mask, such as attention's causal one, is arithmetic.

SELECT(mask, a, b)                  ->   ADD(MUL(a, mask), MUL(b, 1 - mask))
SOFTMAX(SELECT(mask, a, -1e9))      ->   SOFTMAX(ADD(a, -1e9 * (1 - mask)))
"""

import numpy as np

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.rewrites.arithmetic import is_real
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_DROWNS_A_LOGIT = -1e4
_LOWEST_FILL = -1e30  # Stands for minus infinity, which a product with zero would turn into NaN.


@rewrite("masks", "SELECT does not map; MUL and ADD do.", ["SELECT", "SELECT_V2"], for_unmapped=True)
def masks(op: Operator, graph: Draft) -> Edit | None:
    condition, a, b = op.operands
    y = op.output
    if not (condition.is_constant and is_real(y)) or (op.kind == "SELECT" and condition.shape != y.shape):
        return None
    mask = condition.values.astype(np.float32)
    if a.is_constant:
        a, b, mask = b, a, 1 - mask
    if a.is_constant or (b.is_constant and not b.values.max() < np.inf):
        return None
    new = Edit(op)
    kept = a if _is_drowned(b, y, graph) else _masked(a, mask, new)
    others = np.nan_to_num(b.values, neginf=_LOWEST_FILL) * (1 - mask) if b.is_constant else _masked(b, 1 - mask, new)
    new.binary("ADD", kept, others, y)
    return new


def _is_drowned(fill: Tensor, y: Tensor, graph: Draft) -> bool:
    feeds_softmax = graph.sole_consumer(y, "SOFTMAX") is not None
    return y.is_float and feeds_softmax and fill.is_constant and fill.values.max() <= _DROWNS_A_LOGIT


def _masked(x: Tensor, mask: np.ndarray, new: Edit) -> Tensor:
    return new.binary("MUL", x, mask, new.like(x, np.broadcast_shapes(x.shape, mask.shape)))
