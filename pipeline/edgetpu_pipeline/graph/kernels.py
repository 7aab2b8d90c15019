"""What each int8 kernel of TFLite 2.5 demands of its tensors."""

from dataclasses import dataclass

from edgetpu_pipeline.errors import PipelineError
from edgetpu_pipeline.graph import Graph, Operator, Quantization, Tensor
from edgetpu_pipeline.graph.kinds import WEIGHTED


class UnsupportedOperatorError(PipelineError):
    """Our quantizer cannot give this operator an int8 form. Another rung of the ladder may."""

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
    """`shares_grid`: the kernel never rescales, so its float inputs and outputs need one scale and zero point.
    `copies`: each output value is one of the input values. `output_grid`: the only one that the kernel writes.
    """

    shares_grid: bool = False
    copies: bool = False
    output_grid: Quantization | None = None


_PROBABILITY = Quantization.of(1 / 256, -128)
_UNIT = Quantization.of(1 / 128, 0)

STATEFUL = ("LSTM", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM")
COMPARISONS = ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
_RESCALING = """ABS ADD BATCH_MATMUL ELU HARD_SWISH LEAKY_RELU MEAN MUL PRELU RELU RELU6 RELU_N1_TO_1 RSQRT
    SQUARED_DIFFERENCE SUB SUM"""
_WITHOUT_REAL_OUTPUT = "ARG_MAX ARG_MIN RANK SHAPE"
_COPYING = """BATCH_TO_SPACE_ND BROADCAST_TO CONCATENATION DEPTH_TO_SPACE EMBEDDING_LOOKUP EXPAND_DIMS FILL GATHER
    GATHER_ND MATRIX_SET_DIAG MAX_POOL_2D MIRROR_PAD PACK PAD PADV2 REDUCE_MAX REDUCE_MIN RESHAPE
    RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SELECT SELECT_V2 SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE
    STRIDED_SLICE TRANSPOSE UNPACK"""
_SHARING = "AVERAGE_POOL_2D MAXIMUM MINIMUM RESIZE_BILINEAR TOPK_V2"

KERNELS = {
    **dict.fromkeys((*WEIGHTED, *STATEFUL, *COMPARISONS, *_RESCALING.split(), *_WITHOUT_REAL_OUTPUT.split()), Kernel()),
    **dict.fromkeys(_COPYING.split(), Kernel(shares_grid=True, copies=True)),
    **dict.fromkeys(_SHARING.split(), Kernel(shares_grid=True)),
    "LOGISTIC": Kernel(output_grid=_PROBABILITY),
    "SOFTMAX": Kernel(output_grid=_PROBABILITY),
    "LOG_SOFTMAX": Kernel(output_grid=Quantization.of(16 / 256, 127)),
    "TANH": Kernel(output_grid=_UNIT),
    "L2_NORMALIZATION": Kernel(output_grid=_UNIT),
}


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
