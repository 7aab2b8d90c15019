"""What each int8 kernel of TFLite 2.5 demands of its tensors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from edgetpu_pipeline.errors import PipelineError
from edgetpu_pipeline.graph.kinds import COPYING, SPLITS, WEIGHTED
from edgetpu_pipeline.graph.model import Graph, Operator
from edgetpu_pipeline.graph.tensor import Quantization, Tensor


class UnsupportedOperatorError(PipelineError):
    """Our quantizer cannot give this operator an int8 form. Another strategy may succeed."""

    exit_code = 2

    def __init__(self, op: Operator, why: str) -> None:
        super().__init__(
            f"{op.label} in the layer {op.origin or op.output.name} {why}.",
            "Replace that layer, or end the model before it.",
        )
        self.kind = op.label
        self.layer = op.origin


@dataclass(frozen=True)
class Kernel:
    """`shares_qparams`: the kernel never rescales, so its float inputs and outputs need one scale and zero point.
    `copies`: each output value is one of the input values. `output_qparams`: the only ones that the kernel can write.
    """

    shares_qparams: bool = False
    copies: bool = False
    output_qparams: Quantization | None = None


_PROBABILITY = Quantization.of(1 / 256, -128)
_UNIT = Quantization.of(1 / 128, 0)

STATEFUL = ("LSTM", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM")
COMPARISONS = ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
_RESCALING = """ABS ADD BATCH_MATMUL ELU HARD_SWISH LEAKY_RELU MEAN MUL PRELU RELU RELU6 RELU_N1_TO_1 RSQRT
    SQUARED_DIFFERENCE SUB SUM"""
_WITHOUT_REAL_OUTPUT = "ARG_MAX ARG_MIN RANK SHAPE"
_ALSO_COPYING = """BATCH_TO_SPACE_ND BROADCAST_TO EMBEDDING_LOOKUP FILL GATHER_ND MATRIX_SET_DIAG PADV2 SELECT SELECT_V2
    SPACE_TO_BATCH_ND"""
_SHARING = "AVERAGE_POOL_2D MAXIMUM MINIMUM RESIZE_BILINEAR TOPK_V2"

KERNELS = {
    **dict.fromkeys((*WEIGHTED, *STATEFUL, *COMPARISONS, *_RESCALING.split(), *_WITHOUT_REAL_OUTPUT.split()), Kernel()),
    **dict.fromkeys((*COPYING, *SPLITS, *_ALSO_COPYING.split()), Kernel(shares_qparams=True, copies=True)),
    **dict.fromkeys(_SHARING.split(), Kernel(shares_qparams=True)),
    "LOGISTIC": Kernel(output_qparams=_PROBABILITY),
    "SOFTMAX": Kernel(output_qparams=_PROBABILITY),
    "LOG_SOFTMAX": Kernel(output_qparams=Quantization.of(16 / 256, 127)),
    "TANH": Kernel(output_qparams=_UNIT),
    "L2_NORMALIZATION": Kernel(output_qparams=_UNIT),
}

# How fine a scale may be. Past these limits a kernel refuses the model, aborts, or silently overflows.
_LEAST_SCALE = 1e-15  # A product of two scales must still be a normal float32.
_LEAST_BOUNDED_SCALE = 2.0**-24  # The bound of a ReLU6, in LSB, must fit in 32 bits.
_LEAST_LOGIT_SCALE = 2.0**-20  # The softmax kernel aborts unless beta times the scale is above 2**-26.
_LEAST_LOG_SOFTMAX_SCALE = 1 / 16  # On finer inputs, TFLite 2.5 gives wrong values that change from run to run.
_BOUNDED = ("RELU6", "RELU_N1_TO_1")
_RESCALING_ONE_INPUT = ("ABS", "HARD_SWISH", "LEAKY_RELU", "MEAN", "PRELU", "RELU", *_BOUNDED, "SUM")
_MOST_GAIN = 120  # Input scale over output scale. Hard-swish allows under 128, and XNNPACK's sums 256.


def kernel_of(op: Operator) -> Kernel:
    """An operator on integers or booleans alone stays as it is, and demands nothing."""
    return KERNELS.get(op.kind, Kernel())


def real_inputs(op: Operator) -> list[Tensor]:
    return [tensor for tensor in op.operands if tensor.is_float]


def real_outputs(op: Operator) -> list[Tensor]:
    return [tensor for tensor in op.outputs if tensor.is_float]


def activations(graph: Graph) -> list[Tensor]:
    """The float tensors that are fed or computed."""
    computed = (tensor for op in graph.operators for tensor in op.outputs)
    return [tensor for tensor in (*graph.inputs, *computed) if tensor.is_float]


def check_supported(graph: Graph) -> None:
    for op in graph.operators:
        if why := _obstacle(op):
            raise UnsupportedOperatorError(op, why)


def is_supported(op: Operator) -> bool:
    return _obstacle(op) is None


def _obstacle(op: Operator) -> str | None:
    real = (*real_inputs(op), *real_outputs(op))
    if real and op.kind not in KERNELS:
        return "has no int8 kernel in TFLite 2.5"
    if any(tensor.dtype != "float32" or tensor.sparsity for tensor in real):
        return "works on other floats than dense float32"
    if op.kind not in STATEFUL and any(tensor.is_variable for tensor in real):
        return "works on a variable"
    return _obstacle_in_layer(op) if real and op.kind in WEIGHTED else None


def _obstacle_in_layer(op: Operator) -> str | None:
    if len(real_inputs(op)) < len(op.operands) - (op.kind == "TRANSPOSE_CONV"):
        return "mixes float and integer operands"
    if op.bias and not op.bias.is_constant:
        return "has a computed bias, which no int8 kernel takes"
    if op.kind == "CONV_2D" and op.input(0).shape[3] != op.input(1).shape[3]:
        return "is a grouped convolution, which TFLite 2.5 lacks"
    return None


def constant_qparams(tensor: Tensor) -> Quantization:
    """The qparams of a constant operand other than a layer's weights."""
    if tensor.quantization and not tensor.quantization.per_channel:
        return tensor.quantization
    finite = tensor.values[np.isfinite(tensor.values)]
    quantization = Quantization.covering(finite.min(initial=0), finite.max(initial=0))
    return Quantization.of(
        max(quantization.scale, _LEAST_SCALE) if finite.any() else _LEAST_SCALE, quantization.zero_point
    )


def least_scales(op: Operator, qparams: Mapping[Tensor, Quantization]) -> Iterator[tuple[Tensor, float]]:
    """Tensors of `op`, each with a scale that it must not fall below, given the qparams of the inputs."""
    for tensor in (*real_inputs(op), *real_outputs(op)):
        yield tensor, _LEAST_SCALE
    if op.kind == "SOFTMAX":
        yield op.input(0), _LEAST_LOGIT_SCALE / (op.options["beta"] or 1.0)
    if op.kind == "LOG_SOFTMAX":
        yield op.input(0), _LEAST_LOG_SOFTMAX_SCALE
    if op.kind in _BOUNDED or op.activation in _BOUNDED:
        yield op.output, _LEAST_BOUNDED_SCALE
    if real_inputs(op) and real_outputs(op) and op.kind not in STATEFUL:
        yield op.output, _least_output_scale(op, qparams)


def _least_output_scale(op: Operator, qparams: Mapping[Tensor, Quantization]) -> float:
    def scale(tensor: Tensor) -> float:
        return (constant_qparams(tensor) if tensor.is_constant else qparams[tensor]).scale

    if op.kind in WEIGHTED:
        weights = op.input(1)
        weight_scale = max(weights.values.max(), -weights.values.min()) / 127 if weights.is_constant else scale(weights)
        return scale(op.data_input) * float(weight_scale) / _MOST_GAIN
    scales = [scale(tensor) for tensor in real_inputs(op)]
    if op.kind in ("ADD", "SUB"):
        return max(scales) / _MOST_GAIN
    if op.kind in ("MUL", "BATCH_MATMUL"):
        return scales[0] * scales[1] / _MOST_GAIN
    if op.kind == "SQUARED_DIFFERENCE":
        return max(scales) ** 2 / _MOST_GAIN
    return scales[0] / _MOST_GAIN if op.kind in _RESCALING_ONE_INPUT else 0.0
