"""LSTM and SVDF, whose int8 kernels keep a state in 16 bits.

The state is never an output, so it is not calibrated. Sixteen bits are enough to span the most that it can hold.
"""

import math

import numpy as np

from edgetpu_pipeline.graph import Operator, Quantization, Tensor
from edgetpu_pipeline.graph.kernels import UnsupportedOperatorError
from edgetpu_pipeline.graph.layers import LSTM_BIASES, LSTM_INPUT_WEIGHTS, LSTM_STATE_WEIGHTS
from edgetpu_pipeline.graph.qparams import MAX_WEIGHT
from edgetpu_pipeline.quantize.qparams import span

# Further positions among an LSTM's inputs.
_PROJECTION, _PROJECTION_BIAS, _OUTPUT_STATE, _CELL_STATE = 16, 17, 18, 19
_EXTRAS = (*range(9, 12), *range(20, 24))  # Peepholes and layer normalization.
_LARGEST_CELL = 64  # The kernel takes no coarser scale than 2**-9.
_GATE_QPARAMS = Quantization.of(2.0**-12)
_HIDDEN_QPARAMS = Quantization.of(1 / 128)


def with_integer_state(op: Operator, input_qparams: Quantization, output_qparams: Quantization) -> Operator:
    """`op` with integer weights and state. Its input and output are left to the caller."""
    if any(not (tensor.is_constant or tensor.is_variable) for tensor in op.operands[1:]):
        raise UnsupportedOperatorError(op, "has computed weights or state, which its int8 kernel does not take")
    return _svdf(op, input_qparams) if op.kind == "SVDF" else _lstm(op, input_qparams, output_qparams)


def _lstm(op: Operator, input_qparams: Quantization, output_qparams: Quantization) -> Operator:
    if op.activation != "TANH" or len(op.inputs) <= _CELL_STATE or any(map(op.optional_input, _EXTRAS)):
        raise UnsupportedOperatorError(op, "has peepholes, layer normalization or another activation than tanh")
    inputs = list(op.inputs)
    for position in (*LSTM_INPUT_WEIGHTS, *LSTM_STATE_WEIGHTS, _PROJECTION):
        if tensor := inputs[position]:
            inputs[position] = _symmetric(tensor)
    hidden_qparams = _HIDDEN_QPARAMS if inputs[_PROJECTION] else output_qparams
    for position, weights in (*zip(LSTM_BIASES, LSTM_INPUT_WEIGHTS, strict=True), (_PROJECTION_BIAS, _PROJECTION)):
        qparams = hidden_qparams if weights == _PROJECTION else input_qparams
        inputs[position] = _bias(inputs[position], inputs[weights], qparams)
    inputs[_OUTPUT_STATE] = op.input(_OUTPUT_STATE).but(dtype="int8", quantization=output_qparams)
    inputs[_CELL_STATE] = op.input(_CELL_STATE).but(dtype="int16", quantization=_cell_qparams(op))
    gates = [Tensor(f"{op.output.name}/gate_{index}", (0,), "int16", _GATE_QPARAMS) for index in range(4)]
    hidden = Tensor(f"{op.output.name}/hidden", (0,), "int8", hidden_qparams)
    return op.but(inputs=tuple(inputs), intermediates=(*gates, hidden))


def _cell_qparams(op: Operator) -> Quantization:
    """The cell state grows by at most 1 in each time step."""
    length = op.input(0).shape[0 if op.options["time_major"] else 1] if "time_major" in op.options else _LARGEST_CELL
    bound = max(min(length, op.options["cell_clip"] or length, _LARGEST_CELL), 1)
    return Quantization.of(2.0 ** (math.ceil(math.log2(bound)) - 15))


def _svdf(op: Operator, input_qparams: Quantization) -> Operator:
    if op.activation != "RELU":
        raise UnsupportedOperatorError(op, "has another activation than ReLU, which its int8 kernel lacks")
    features, times = op.input(1), op.input(2)
    bound = float(np.abs(features.values).sum(1).max()) * max(map(abs, span(input_qparams)))
    state_qparams = Quantization.of(bound / 32767 or 1.0)
    # The products over all of the memory are summed in 32 bits.
    memory = times.shape[1] * op.options["rank"]
    times = _symmetric(times, "int16", largest=min(2**15 // memory, 32767))
    state = op.input(4).but(dtype="int16", quantization=state_qparams)
    return op.but(inputs=(op.input(0), _symmetric(features), times, _bias(op.inputs[3], times, state_qparams), state))


def _symmetric(tensor: Tensor, dtype: str = "int8", largest: int = MAX_WEIGHT) -> Tensor:
    qparams = Quantization.of(float(np.abs(tensor.values).max()) / largest or 1e-6)
    return Tensor.quantized(tensor.name, tensor.values, qparams, dtype)


def _bias(bias: Tensor | None, weights: Tensor | None, input_qparams: Quantization) -> Tensor | None:
    if not (bias and weights and weights.quantization):
        return None
    qparams = Quantization.of(weights.quantization.scale * input_qparams.scale)
    return Tensor.quantized(bias.name, bias.values, qparams, "int32")
