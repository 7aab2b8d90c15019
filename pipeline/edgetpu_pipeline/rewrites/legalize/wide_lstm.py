"""A fused LSTM with very many features gets its inputs' share of each gate from a convolution before it.

    LSTM(x, input weights, biases)  ->   LSTM(CONV_2D(x, the four gates' weights and biases), weights that pick, zeros)

This serves where `recurrent` cannot unroll it: in a quantized graph, or over a long sequence.
"""

import numpy as np

from edgetpu_pipeline.graph import Operator, Quantization, Tensor
from edgetpu_pipeline.graph.layers import LSTM_BIASES, LSTM_INPUT_WEIGHTS
from edgetpu_pipeline.graph.qparams import product_scales
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite
from edgetpu_pipeline.rewrites.legalize.recurrent import LSTM, is_plain

_GATE_REACH = 8  # The int8 kernel saturates each gate's sum there too.


@rewrite("wide-lstm", "The compiler fails on an LSTM with so many features.", [LSTM], for_unmapped=True)
def wide_lstm(op: Operator, graph: Draft) -> Edit | None:
    x = op.input(0)
    if not is_plain(op, graph):
        return None
    weights, bias = (
        np.concatenate([op.input(at).values for at in places]) for places in (LSTM_INPUT_WEIGHTS, LSTM_BIASES)
    )
    new, outer, width = Edit(op), x.shape[:2], len(weights)
    steps = new.shaped(x, (1, *x.shape))
    sums = new.spanning(x, -_GATE_REACH, _GATE_REACH, (1, *outer, width))
    new.conv(steps, new.weights(weights[:, None, None, :], x), bias, out=sums)
    narrow = op.with_input(0, new.shaped(sums, (*outer, width)))
    for weights_at, bias_at, picks in zip(LSTM_INPUT_WEIGHTS, LSTM_BIASES, np.split(np.eye(width), 4), strict=True):
        picker = new.weights(picks, sums, axis=None)
        narrow = narrow.with_input(weights_at, picker).with_input(bias_at, _zero_bias(op.input(bias_at), sums, picker))
    return new.add(narrow)


def _zero_bias(bias: Tensor, x: Tensor, weights: Tensor) -> Tensor:
    qparams = Quantization.symmetric(product_scales(x, weights)) if x.quantization and weights.quantization else None
    return bias.but(data=np.zeros(bias.shape, bias.dtype), quantization=qparams)
