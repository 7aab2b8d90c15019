"""Weights that are stored small, and expanded at each run, become plain float32.

    CONV_2D(float x, int8 weights)      ->   CONV_2D(x, float weights)
    FULLY_CONNECTED(x, sparse weights)  ->   FULLY_CONNECTED(x, DENSIFY(weights))

Folding constants then does away with DENSIFY, and with the DEQUANTIZE that follows float16 weights.
"""

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.kinds import WEIGHTED
from edgetpu_pipeline.rewrites.arithmetic import is_real
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_HYBRID = (*WEIGHTED, "BATCH_MATMUL", "UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN", "LSTM", "RNN")


@rewrite("packed-weights", "Sparse and dynamic-range weights have no full-integer kernel.", _HYBRID)
def packed_weights(op: Operator, graph: Draft) -> Edit | None:
    new = Edit(op)
    unpacked = {}
    for tensor in op.operands:
        if tensor.sparsity:
            unpacked[tensor] = new.unary("DENSIFY", tensor, tensor.but(data=None, sparsity=None))
        elif tensor.is_constant and tensor.is_quantized and is_real(tensor) and op.output.is_float:
            unpacked[tensor] = Tensor.constant(tensor.name, tensor.values)
    if not unpacked:
        return None
    if "asymmetric_quantize_inputs" in op.options:
        op = op.with_options(asymmetric_quantize_inputs=False)
    return new.add(op.substitute(unpacked))
