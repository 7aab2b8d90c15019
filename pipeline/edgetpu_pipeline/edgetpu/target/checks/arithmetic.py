"""Rules for convolutions, matrix products, pooling, reductions and activations."""

import math

import numpy as np

from edgetpu_pipeline.edgetpu.target import limits
from edgetpu_pipeline.edgetpu.target.evidence import documented, inferred, lacking, reported, rule, seen
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.support.wording import shape_text

_REDUCTIONS = "MEAN REDUCE_MAX REDUCE_MIN SUM"
_AVERAGE_IN_STEPS = "Average in steps, with pooling. The build does."
_AS_A_CONVOLUTION = "Use a 1x1 convolution. The build does."


def _reduced_axes(op: Operator) -> set[int]:
    return {axis % max(op.input(0).rank, 1) for axis in np.ravel(op.input(1).values).tolist()}


def _averaged_positions(op: Operator) -> int:
    if op.kind == "AVERAGE_POOL_2D":
        return op.options["filter_height"] * op.options["filter_width"]
    return op.input(0).size // max(op.output.size, 1)


def _rows(tensor: Tensor) -> int:
    return math.prod(tensor.shape[:-1])


@rule(
    "refused",
    "CONV_2D",
    when="The channels are in groups.",
    evidence=reported("it needs version 6, which does not load."),
    remedy="The build converts it to a depthwise convolution, or as plain ones.",
)
def grouped_convolution(op: Operator, target: Target) -> str | None:
    channels, per_group = op.input(0).shape[-1], op.input(1).shape[-1]
    return f"its channels are in {channels // per_group} groups" if channels > per_group else None


@rule(
    "refused",
    "CONV_2D DEPTHWISE_CONV_2D",
    when="The dilations differ, and the kernel is longer than 1 both ways.",
    evidence=documented("dilation must be equal in x and y. A 3x1 kernel with dilation (4, 1) is seen to map."),
    remedy="The build spreads the kernel out with zeros.",
)
def unequal_dilation(op: Operator, target: Target) -> str | None:
    down, across = op.options["dilation_h_factor"], op.options["dilation_w_factor"]
    if down != across and min(op.input(1).shape[1:3]) > 1:
        return f"its dilations, {down} and {across}, differ"
    return None


@rule(
    "unknown",
    "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV",
    when=f"The kernel has more than {limits.PROVEN_KERNEL_POSITIONS} positions.",
    evidence=reported("64x64 made the compiler fail. 20x20 and 40x40 are seen to map."),
    remedy="Use several smaller kernels.",
)
def large_kernel(op: Operator, target: Target) -> str | None:
    height, width = op.input(1).shape[1:3]
    return f"its kernel is {height}x{width}" if height * width > limits.PROVEN_KERNEL_POSITIONS else None


@rule(
    "refused",
    "AVERAGE_POOL_2D CONCATENATION MAX_POOL_2D TRANSPOSE_CONV",
    when="An activation function is fused into it.",
    evidence=documented("pooling and concatenation take none. TRANSPOSE_CONV needs version 4 for one."),
    remedy="The build makes the activation an operator of its own.",
)
def fused_activation(op: Operator, target: Target) -> str | None:
    return f"it has a fused {op.activation}" if op.activation != "NONE" else None


@rule(
    "refused",
    "FULLY_CONNECTED",
    when="The weights are computed, or the output has several rows, before compiler 16.",
    evidence=documented("the output must be one-dimensional. Both are seen to map on compiler 16."),
    remedy="Use compiler 16, or a 1x1 convolution.",
)
def dense_matrix_product(op: Operator, target: Target) -> str | None:
    if target.compiler_version < 16 and (_rows(op.output) > 1 or not op.input(1).is_constant):
        return f"compiler {target.compiler_version} multiplies only one row, by constant weights"
    return None


@rule(
    "refused",
    "FULLY_CONNECTED",
    when="The weights are stored shuffled.",
    evidence=documented("only the default weight format is supported."),
    remedy="Convert the model again.",
)
def shuffled_weights(op: Operator, target: Target) -> str | None:
    return "its weights are stored shuffled" if op.options.get("weights_format") else None


@rule(
    "refused",
    "FULLY_CONNECTED",
    when=f"The first input has several rows, and at least {limits.REFUSED_DENSE_INPUTS:,} elements.",
    evidence=seen("7168x16 is refused, while 7072x8 and 9856x2 map. That the input's size decides is inferred."),
    remedy=_AS_A_CONVOLUTION,
)
def large_dense(op: Operator, target: Target) -> str | None:
    if _rows(op.output) > 1 and op.input(0).size >= limits.REFUSED_DENSE_INPUTS:
        return f"its input, {shape_text(op.input(0).shape)}, is too large"
    return None


@rule(
    "unknown",
    "FULLY_CONNECTED",
    when=f"The first input has more than {limits.PROVEN_DENSE_INPUTS:,} elements.",
    evidence=lacking(f"{limits.PROVEN_DENSE_INPUTS:,} is the most seen to map."),
    remedy="Pool before the Dense layer. Otherwise, the build divides it.",
)
def wide_dense(op: Operator, target: Target) -> str | None:
    size = op.input(0).size
    return f"it has {size:,} inputs" if size > limits.PROVEN_DENSE_INPUTS else None


@rule(
    "unknown",
    "FULLY_CONNECTED",
    when="`keep_num_dims` is set, which needs version 5.",
    evidence=lacking("it has not been seen on compiler 15 or 16."),
    remedy=_AS_A_CONVOLUTION,
)
def dense_keeping_rank(op: Operator, target: Target) -> str | None:
    return "it keeps its input's rank" if op.options.get("keep_num_dims") else None


@rule(
    "refused",
    "BATCH_MATMUL",
    when="An input is quantized per channel.",
    evidence=reported("the compiler stops with 'per axis quantization is not supported'."),
    remedy="Quantize it per tensor. The build does.",
    as_stored=True,
)
def per_channel_product(op: Operator, target: Target) -> str | None:
    per_channel = any(tensor.quantization and tensor.quantization.per_channel for tensor in op.operands)
    return "an input is quantized per channel" if per_channel else None


@rule(
    "refused",
    "MEAN",
    when=f"One mean is taken over {limits.REFUSED_AVERAGED_POSITIONS:,} values or more.",
    evidence=reported("256x128x3 was refused, and mapped once split in four."),
    remedy=_AVERAGE_IN_STEPS,
)
def large_mean(op: Operator, target: Target) -> str | None:
    positions = _averaged_positions(op)
    return f"it averages {positions:,} values at once" if positions >= limits.REFUSED_AVERAGED_POSITIONS else None


@rule(
    "unknown",
    "AVERAGE_POOL_2D MEAN",
    when=f"One mean is taken over more than {limits.PROVEN_AVERAGED_POSITIONS:,} values.",
    evidence=lacking(f"{limits.PROVEN_AVERAGED_POSITIONS:,} is the most reported to map."),
    remedy=_AVERAGE_IN_STEPS,
)
def wide_average(op: Operator, target: Target) -> str | None:
    positions = _averaged_positions(op)
    return f"it averages {positions:,} values at once" if positions > limits.PROVEN_AVERAGED_POSITIONS else None


@rule(
    "refused",
    "MEAN",
    when="It is taken over channels whose number is no multiple of 4, or over any channels before runtime 13.",
    evidence=documented(),
    remedy="Use a 1x1 convolution with equal weights.",
)
def mean_over_channels(op: Operator, target: Target) -> str | None:
    source = op.input(0)
    if source.rank - 1 not in _reduced_axes(op) or source.shape[-1] == 1:
        return None
    return f"it averages over {source.shape[-1]} channels" if source.shape[-1] % 4 or target.runtime < 13 else None


@rule(
    "refused",
    _REDUCTIONS,
    when="It reduces the first axis, the batch. SUM below rank 4 is exempt on compiler 16.",
    evidence=documented("no reduction over the batch. SUM over the first axis of 32x4x256 is seen to map."),
    remedy="Reduce the other axes only.",
)
def reduction_over_batch(op: Operator, target: Target) -> str | None:
    exempt = op.kind == "SUM" and op.input(0).rank < 4 and target.compiler_version >= 16
    return "it reduces the batch axis" if 0 in _reduced_axes(op) and not exempt else None


@rule(
    "refused",
    "PRELU",
    when="Alpha varies along another axis than the last.",
    evidence=documented(),
    remedy="Share alpha over the height and the width (in Keras, `shared_axes=[1, 2]`).",
)
def spatial_alpha(op: Operator, target: Target) -> str | None:
    return f"its alpha is {shape_text(op.input(1).shape)}" if _rows(op.input(1)) > 1 else None


@rule(
    "refused",
    "SOFTMAX",
    when="The input has several rows, before compiler 16.",
    evidence=documented("the input must be one-dimensional. Compiler 16 is seen to map rank 4."),
    remedy="Use compiler 16, or end the model with the logits.",
)
def softmax_of_rows(op: Operator, target: Target) -> str | None:
    if target.compiler_version < 16 and _rows(op.output) > 1:
        return f"compiler {target.compiler_version} takes the softmax of one row only"
    return None


@rule(
    "refused",
    "SOFTMAX",
    when=f"There are more than {limits.PROVEN_SOFTMAX_CLASSES:,} classes.",
    evidence=inferred("Google documents a limit of 16,000, and 16,384 is seen to map."),
    remedy="At the end of a model, the build moves it to the tail.",
)
def wide_softmax(op: Operator, target: Target) -> str | None:
    classes = op.output.size // max(_rows(op.output), 1)
    return f"it has {classes:,} classes" if classes > limits.PROVEN_SOFTMAX_CLASSES else None


@rule(
    "unknown",
    "SOFTMAX",
    when="The input has rank 2 and several rows.",
    evidence=lacking("the compiler has a status for a softmax with a 2D output, but 16 may no longer use it."),
    remedy="Reshape it to 1x1xNxC first.",
)
def softmax_of_batch(op: Operator, target: Target) -> str | None:
    return f"{shape_text(op.output.shape)} is a batch of rows" if op.output.rank == 2 and _rows(op.output) > 1 else None


@rule(
    "unknown",
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    when=f"Each step has more than {limits.PROVEN_LSTM_FEATURES} features.",
    evidence=reported("about 900 compiled, and over 1,000 made the compiler fail with no reason."),
    remedy="Narrow them with a Dense layer first. The build unrolls it, or moves its input weights to a convolution.",
)
def wide_lstm(op: Operator, target: Target) -> str | None:
    features = op.input(0).shape[-1]
    return f"each step has {features:,} features" if features > limits.PROVEN_LSTM_FEATURES else None
