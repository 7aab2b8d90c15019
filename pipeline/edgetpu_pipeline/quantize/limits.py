"""How fine a scale may be. Past these limits a kernel refuses the model, aborts, or overflows without a word."""

from collections.abc import Iterator, Mapping

import numpy as np

from edgetpu_pipeline.graph import Operator, Quantization, Tensor
from edgetpu_pipeline.graph.kernels import STATEFUL, real_inputs, real_outputs
from edgetpu_pipeline.graph.kinds import WEIGHTED
from edgetpu_pipeline.graph.layers import Layer

_LEAST_SCALE = 1e-15  # A product of two scales must still be a normal float32.
_LEAST_BOUNDED_SCALE = 2.0**-24  # The bound of a ReLU6, in steps, must fit in 32 bits.
_LEAST_LOGIT_SCALE = 2.0**-20  # The softmax kernel aborts unless beta times the scale is above 2**-26.
_LEAST_LOG_SOFTMAX_SCALE = 1 / 16  # On finer inputs, TFLite 2.5 gives wrong values that change from run to run.
_BOUNDED = ("RELU6", "RELU_N1_TO_1")
_RESCALING_ONE_INPUT = ("ABS", "HARD_SWISH", "LEAKY_RELU", "MEAN", "PRELU", "RELU", *_BOUNDED, "SUM")
_MOST_GAIN = 120  # From input steps to output steps. The hard-swish kernel allows under 128, XNNPACK's sums 256.


def constant_grid(tensor: Tensor) -> Quantization:
    """The grid of a constant operand that is no layer's weights."""
    if tensor.quantization and not tensor.quantization.per_channel:
        return tensor.quantization
    finite = tensor.values[np.isfinite(tensor.values)]
    grid = Quantization.covering(finite.min(initial=0), finite.max(initial=0))
    return Quantization.of(max(grid.scale, _LEAST_SCALE) if finite.any() else _LEAST_SCALE, grid.zero_point)


def least_scales(op: Operator, grids: Mapping[Tensor, Quantization]) -> Iterator[tuple[Tensor, float]]:
    """Tensors of `op`, each with a scale that it must not fall below, given the grids of the inputs."""
    for tensor in (*real_inputs(op), *real_outputs(op)):
        yield tensor, _LEAST_SCALE
    if op.kind == "SOFTMAX":
        yield op.input(0), _LEAST_LOGIT_SCALE / (op.options["beta"] or 1.0)
    if op.kind == "LOG_SOFTMAX":
        yield op.input(0), _LEAST_LOG_SOFTMAX_SCALE
    if op.kind in _BOUNDED or op.activation in _BOUNDED:
        yield op.output, _LEAST_BOUNDED_SCALE
    if real_inputs(op) and real_outputs(op) and op.kind not in STATEFUL:
        yield op.output, _least_output_scale(op, grids)


def _least_output_scale(op: Operator, grids: Mapping[Tensor, Quantization]) -> float:
    def scale(tensor: Tensor) -> float:
        return (constant_grid(tensor) if tensor.is_constant else grids[tensor]).scale

    if op.kind in WEIGHTED:
        weights = op.input(1)
        step = max(weights.values.max(), -weights.values.min()) / 127 if weights.is_constant else scale(weights)
        return scale(Layer(op).input) * float(step) / _MOST_GAIN
    scales = [scale(tensor) for tensor in real_inputs(op)]
    if op.kind in ("ADD", "SUB"):
        return max(scales) / _MOST_GAIN
    if op.kind in ("MUL", "BATCH_MATMUL"):
        return scales[0] * scales[1] / _MOST_GAIN
    if op.kind == "SQUARED_DIFFERENCE":
        return max(scales) ** 2 / _MOST_GAIN
    return scales[0] / _MOST_GAIN if op.kind in _RESCALING_ONE_INPUT else 0.0
