"""What depends on no input is computed now. Shapes are static, so shape arithmetic goes too.

    RESHAPE(x, PACK(STRIDED_SLICE(SHAPE(x)), 64))  ->   RESHAPE(x, [1, 64])
    CONV_2D(x, DEQUANTIZE(float16 weights))        ->   CONV_2D(x, float32 weights)

The interpreter does the computing, so any operator that it knows can be folded.
"""

from collections.abc import Sequence

import numpy as np

from edgetpu_pipeline.graph import Graph, Operator
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.graph.kinds import READ_ONLY_THE_SHAPE
from edgetpu_pipeline.rewrites.arithmetic import is_real
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_NEVER_CONSTANT = ("CUSTOM", "WHILE", "IF", "CALL_ONCE", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL")


@rewrite("constants", "Weights, shapes and parameters must be constant when the model is compiled.")
def constants(op: Operator, graph: Draft) -> Edit | None:
    if op.computed_inputs and op.kind not in READ_ONLY_THE_SHAPE:
        return None
    if not op.operands or not op.outputs or op.kind in _NEVER_CONSTANT:
        return None
    if any(tensor in graph.outputs for tensor in op.outputs) or not (results := _evaluate(op)):
        return None
    new = Edit(op)
    for tensor, data in zip(op.outputs, results, strict=True):
        new.forward(tensor, tensor.but(shape=data.shape, data=data))
    return new


def _evaluate(op: Operator) -> Sequence[np.ndarray]:
    x = op.input(0)
    if op.kind == "DEQUANTIZE" and x.sparsity is None and (is_real(x) or x.dtype == "float16"):
        return [x.values.astype(np.float32)]  # There may be hundreds of these, and an interpreter for each is slow.
    stand_ins = [np.zeros(tensor.shape, tensor.dtype) for tensor in op.computed_inputs]
    try:
        results = Interpreter(Graph(op.computed_inputs, op.outputs, (op,)), "builtin")(stand_ins)
    except (RuntimeError, ValueError):
        return ()
    return results if all(data.dtype.kind in "fiub" for data in results) else ()
