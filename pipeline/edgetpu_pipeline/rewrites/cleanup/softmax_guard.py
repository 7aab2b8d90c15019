"""PyTorch guards attention's softmax against rows that are wholly masked. Where there can be none, the guard goes.

    SELECT(all of a row of x is minus infinity, 0, SOFTMAX(x))  ->   SOFTMAX(x)
    SELECT(SOFTMAX(x) is NaN, 0, SOFTMAX(x))                    ->   SOFTMAX(x)

Exporters spell the test differently, so it is run and not matched. A product of activations is finite, and so only
a mask can set the test off. A mask that is computed from an input keeps its guard.
"""

import numpy as np

from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.graph.kernels import COMPARISONS
from edgetpu_pipeline.graph.kinds import REARRANGING, SLICES
from edgetpu_pipeline.rewrites.arithmetic import AFFINE, is_real
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_SELECTS = ("SELECT", "SELECT_V2")
_PRODUCTS = ("BATCH_MATMUL", "FULLY_CONNECTED")
_FROM_PRODUCT_TO_TEST = (*AFFINE, *REARRANGING, *SLICES, *_SELECTS, "SOFTMAX")
_NEVER_A_SCORE = -1e30  # Converters write minus infinity as the lowest float.


@rewrite("softmax-guard", "No row of the attention is wholly masked, so the test for one is needless.", _SELECTS)
def softmax_guard(op: Operator, graph: Draft) -> Edit | None:
    condition, fill, weights = op.operands
    if not (fill.is_constant and graph.producer(weights, "SOFTMAX") and weights.shape == op.output.shape):
        return None
    if condition.is_constant or not (test := _test(condition, graph)):
        return None
    try:
        (is_set_off,) = Interpreter(test, "builtin")([np.ones(x.shape, x.dtype) for x in test.inputs])
    except (RuntimeError, ValueError):
        return None
    return None if is_set_off.any() else Edit(op).copy(weights, op.output)


def _test(condition: Tensor, graph: Draft) -> Graph | None:
    """The operators from the products to `condition`, if it is the same for all finite products."""
    tensors, products = [condition], []
    operators: dict[Operator, None] = {}
    for tensor in tensors:
        op = graph.producer(tensor)
        if op and op.kind in _PRODUCTS and tensor.is_float:
            products.append(tensor)
        elif op and _ignores_finite_values(op):
            operators[op] = None
            tensors += [x for x in dict.fromkeys(op.computed_inputs) if x not in tensors]
        else:
            return None
    return Graph(tuple(products), (condition,), tuple(operators)).sorted()


def _ignores_finite_values(op: Operator) -> bool:
    if is_real(op.output):
        return op.kind in _FROM_PRODUCT_TO_TEST
    if not any(map(is_real, op.operands)):
        return True
    if op.kind not in COMPARISONS:
        return False
    a, b = op.operands
    return a is b or any(x.is_constant and x.values.max() <= _NEVER_A_SCORE for x in (a, b))
