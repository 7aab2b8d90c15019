"""Writes the int8 graph, once all qparams and all weights are settled."""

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
from edgetpu_pipeline.graph.layers import Layer
from edgetpu_pipeline.graph.qparams import MAX_BIAS, MAX_WEIGHT, product_scales
from edgetpu_pipeline.quantize.qparams import QParams, span
from edgetpu_pipeline.quantize.stateful import with_integer_state
from edgetpu_pipeline.quantize.weights import IntegerWeights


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
            op = with_integer_state(op, self._qparams[op.input(0)], self._qparams[op.output])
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
