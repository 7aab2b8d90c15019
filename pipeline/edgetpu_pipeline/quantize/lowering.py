"""Writes the int8 graph, once every grid and every layer's weights are settled."""

from collections.abc import Mapping

import numpy as np

from edgetpu_pipeline.graph import Builder, Graph, Operator, Quantization, Tensor
from edgetpu_pipeline.graph.kernels import (
    COMPARISONS,
    STATEFUL,
    UnsupportedOperatorError,
    constant_grid,
    kernel_of,
    real_outputs,
)
from edgetpu_pipeline.graph.kinds import WEIGHTED
from edgetpu_pipeline.graph.layers import Layer
from edgetpu_pipeline.graph.qparams import MAX_BIAS, MAX_WEIGHT, product_scales
from edgetpu_pipeline.quantize.qparams import Grids, span
from edgetpu_pipeline.quantize.stateful import with_integer_state
from edgetpu_pipeline.quantize.weights import IntegerWeights


def lower(graph: Graph, grids: Grids, weights: Mapping[Operator, IntegerWeights]) -> Graph:
    """Activations keep their names. QUANTIZE operators appear only where a kernel needs another grid."""
    lowering = _Lowering(grids)
    for op in graph.operators:
        lowering.add(op, weights.get(op))
    return graph.but(
        inputs=tuple(map(lowering.integer, graph.inputs)),
        outputs=tuple(map(lowering.integer, graph.outputs)),
        operators=tuple(lowering.operators),
        unused_tensors=(),
    )


class _Lowering:
    def __init__(self, grids: Grids) -> None:
        self.operators: list[Operator] = []
        self._grids = grids
        self._made: dict[tuple[Tensor, Quantization], Tensor] = {}

    def integer(self, tensor: Tensor, grid: Quantization | None = None) -> Tensor:
        """`tensor` in int8, on its own grid or on another."""
        if not tensor.is_float:
            return tensor
        own = constant_grid(tensor) if tensor.is_constant else self._grids[tensor]
        grid = grid or own
        if (tensor, grid) not in self._made:
            data = grid.quantize(tensor.values, "int8") if tensor.is_constant else None
            made = tensor.but(dtype="int8", quantization=grid, data=data, recorded_range=None)
            if grid != own and not tensor.is_constant:
                made = made.but(name=f"{tensor.name}/requantized")
                self._requantize(self.integer(tensor), made)
            self._made[tensor, grid] = made
        return self._made[tensor, grid]

    def add(self, op: Operator, weights: IntegerWeights | None) -> None:
        if op.kind in WEIGHTED and op.output.is_float:
            op = self._with_integer_weights(Layer(op), weights)
        elif op.kind in STATEFUL and op.output.is_float:
            op = with_integer_state(op, self._grids[op.input(0)], self._grids[op.output])
        shared = self._grids[op.output] if kernel_of(op).shares_grid and real_outputs(op) else None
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
            stored = self.integer(layer.weights, self._symmetric_grid(layer.weights))
        else:
            grid = Quantization.symmetric(
                weights.scales[:1] if layer.is_dense else weights.scales, layer.op.channel_axis
            )
            stored = Tensor.constant(name, layer.shaped(weights.steps), grid)
        if not layer.takes_bias:
            return layer.with_tensors(stored, None)
        bias_scales = product_scales(self.integer(layer.input), stored)
        steps = np.rint((weights.bias if weights else layer.bias) / bias_scales)
        # A multiplier above 1 is applied as a shift to the left, which needs room too.
        most = MAX_BIAS // np.maximum(2 * bias_scales / self._grids[layer.op.output].scale, 1)
        bias = np.clip(steps, -most, most).astype(np.int32)
        return layer.with_tensors(stored, Tensor.constant(f"{name}/bias", bias, Quantization.symmetric(bias_scales)))

    def _symmetric_grid(self, tensor: Tensor) -> Quantization:
        """Kernels take the zero point of weights to be 0, even where the weights are computed."""
        grid = constant_grid(tensor) if tensor.is_constant else self._grids[tensor]
        low, high = span(grid)
        return grid if grid.zero_point == 0 else Quantization.of(max(-low, high) / MAX_WEIGHT)
