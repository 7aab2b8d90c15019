"""Writes the int8 graph, once all qparams and all weights are settled."""

import math
from collections.abc import Mapping

import numpy as np

from edgetpu_pipeline.graph import Builder, Graph, Operator, Quantization, Tensor
from edgetpu_pipeline.graph.kernels import (
    COMPARISONS,
    STATEFUL,
    UnsupportedOperatorError,
    constant_qparams,
    kernel_of,
    real_outputs,
)
from edgetpu_pipeline.graph.kinds import WEIGHTED
from edgetpu_pipeline.graph.layers import LSTM_BIASES, LSTM_INPUT_WEIGHTS, LSTM_STATE_WEIGHTS, Layer
from edgetpu_pipeline.graph.qparams import MAX_BIAS, MAX_WEIGHT, product_scales
from edgetpu_pipeline.quantize.qparams import QParams, span
from edgetpu_pipeline.quantize.weights import IntegerWeights

# Further positions among an LSTM's inputs.
_PROJECTION, _PROJECTION_BIAS, _OUTPUT_STATE, _CELL_STATE = 16, 17, 18, 19
_EXTRAS = (*range(9, 12), *range(20, 24))  # Peepholes and layer normalization.
_LARGEST_CELL = 64  # The kernel takes no coarser scale than 2**-9.
_GATE_QPARAMS = Quantization.of(2.0**-12)
_HIDDEN_QPARAMS = Quantization.of(1 / 128)


def lower(graph: Graph, qparams: QParams, weights: Mapping[Operator, IntegerWeights]) -> Graph:
    """Activations keep their names. QUANTIZE operators appear only where a kernel needs other qparams."""
    lowering = _Lowering(qparams)
    for op in graph.operators:
        lowering.add(op, weights.get(op))
    return graph.but(
        inputs=tuple(map(lowering.integer, graph.inputs)),
        outputs=tuple(map(lowering.integer, graph.outputs)),
        operators=tuple(lowering.operators),
        unused_tensors=(),
    )


class _Lowering:
    def __init__(self, qparams: QParams) -> None:
        self.operators: list[Operator] = []
        self._qparams = qparams
        self._made: dict[tuple[Tensor, Quantization], Tensor] = {}

    def integer(self, tensor: Tensor, quantization: Quantization | None = None) -> Tensor:
        """`tensor` in int8, with its own qparams or with the given ones."""
        if not tensor.is_float:
            return tensor
        own = constant_qparams(tensor) if tensor.is_constant else self._qparams[tensor]
        quantization = quantization or own
        if (tensor, quantization) not in self._made:
            data = quantization.quantize(tensor.values, "int8") if tensor.is_constant else None
            made = tensor.but(dtype="int8", quantization=quantization, data=data, recorded_range=None)
            if quantization != own and not tensor.is_constant:
                made = made.but(name=f"{tensor.name}/requantized")
                self._requantize(self.integer(tensor), made)
            self._made[tensor, quantization] = made
        return self._made[tensor, quantization]

    def add(self, op: Operator, weights: IntegerWeights | None) -> None:
        if op.kind in WEIGHTED and op.output.is_float:
            op = self._with_integer_weights(Layer(op), weights)
        elif op.kind in STATEFUL and op.output.is_float:
            op = _with_integer_state(op, self._qparams[op.input(0)], self._qparams[op.output])
        shared = self._qparams[op.output] if kernel_of(op).shares_qparams and real_outputs(op) else None
        inputs = tuple(tensor and self.integer(tensor, shared) for tensor in op.inputs)
        if op.kind in COMPARISONS and any(t and t.quantization and t.quantization.scale >= 1 for t in inputs):
            raise UnsupportedOperatorError(op, "compares values that span 255 or more, which its int8 kernel cannot")
        outputs = [self.integer(tensor) for tensor in op.outputs]
        written = [
            tensor.but(name=f"{tensor.name}/shared", quantization=shared)
            if shared and tensor.is_quantized and tensor.quantization != shared
            else tensor
            for tensor in outputs
        ]
        self.operators.append(op.but(inputs=inputs, outputs=tuple(written)))
        for source, target in zip(written, outputs, strict=True):
            if source is not target:
                self._requantize(source, target)

    def _requantize(self, source: Tensor, target: Tensor) -> None:
        origin = next((op.origin for op in reversed(self.operators) if source in op.outputs), source.name)
        builder = Builder(origin)
        builder.unary("QUANTIZE", source, target)
        self.operators.extend(builder.operators)

    def _with_integer_weights(self, layer: Layer, weights: IntegerWeights | None) -> Operator:
        name = layer.weights.name
        if weights is None:
            stored = self.integer(layer.weights, self._symmetric_qparams(layer.weights))
        else:
            quantization = Quantization.symmetric(
                weights.scales[:1] if layer.is_dense else weights.scales, layer.op.channel_axis
            )
            stored = Tensor.constant(name, layer.shaped(weights.quantized), quantization)
        if not layer.takes_bias:
            return layer.with_tensors(stored, None)
        bias_scales = product_scales(self.integer(layer.input), stored)
        quantized = np.rint((weights.bias if weights else layer.bias) / bias_scales)
        # A multiplier above 1 is applied as a shift to the left, which needs room too.
        most = MAX_BIAS // np.maximum(2 * bias_scales / self._qparams[layer.op.output].scale, 1)
        bias = np.clip(quantized, -most, most).astype(np.int32)
        return layer.with_tensors(stored, Tensor.constant(f"{name}/bias", bias, Quantization.symmetric(bias_scales)))

    def _symmetric_qparams(self, tensor: Tensor) -> Quantization:
        """Kernels take the zero point of weights to be 0, even where the weights are computed."""
        quantization = constant_qparams(tensor) if tensor.is_constant else self._qparams[tensor]
        low, high = span(quantization)
        return quantization if quantization.zero_point == 0 else Quantization.of(max(-low, high) / MAX_WEIGHT)


def _with_integer_state(op: Operator, input_qparams: Quantization, output_qparams: Quantization) -> Operator:
    """An LSTM or SVDF with integer weights and state. Its input and output are left to the caller.

    The state is never an output, so it is not calibrated. Its 16 bits are enough to span the most that it can hold.
    """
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
