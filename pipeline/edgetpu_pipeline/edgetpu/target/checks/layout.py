"""Rules for the operators that move values about."""

import math

import numpy as np

from edgetpu_pipeline.edgetpu.target import limits
from edgetpu_pipeline.edgetpu.target.checks.tensors import activations
from edgetpu_pipeline.edgetpu.target.evidence import documented, inferred, lacking, rule, seen
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.support.wording import shape_text

_STAY_IN_NHWC = "Keep feature maps in NHWC. The build removes needless transposes, and moves a flat head to the tail."
_STRIDED_CONVOLUTION = "Use a convolution with that stride."
_TILE_REMEDY = "The build converts upsampling to RESIZE_NEAREST_NEIGHBOR, and lets ADD and MUL broadcast."


def is_large_and_flat(tensor: Tensor) -> bool:
    return math.prod(tensor.shape[:-2]) == 1 and tensor.size > limits.MAX_FLAT_ELEMENTS


def _only_joins_rows(op: Operator) -> bool:
    keeps_last_axis = op.kind == "RESHAPE" and op.input(0).shape[-1:] == op.output.shape[-1:]
    return keeps_last_axis and op.output.size <= limits.PROVEN_ROW_JOINING_ELEMENTS


def _strides(op: Operator) -> set[int]:
    return set(np.ravel(op.input(3).values).tolist())


@rule(
    "refused",
    "TRANSPOSE",
    when=f"It has more than {limits.REFUSED_TRANSPOSE_ELEMENTS:,} elements.",
    evidence=seen("40x40x65, 28x28x144, 4x16x2100 and every larger case."),
    remedy=_STAY_IN_NHWC,
)
def large_transpose(op: Operator, target: Target) -> str | None:
    if op.output.size > limits.REFUSED_TRANSPOSE_ELEMENTS:
        most = limits.REFUSED_TRANSPOSE_ELEMENTS
        return f"{shape_text(op.input(0).shape)} is too large to transpose (over {most:,} elements)"
    return None


@rule(
    "unknown",
    "TRANSPOSE",
    when=f"It has more than {limits.PROVEN_TRANSPOSE_ELEMENTS:,} elements; with at most "
    f"{limits.SHALLOW_TRANSPOSE_CHANNELS} channels, more than {limits.PROVEN_SHALLOW_TRANSPOSE_ELEMENTS:,}.",
    evidence=lacking("24x24x144 is seen to map, yet the smaller 17x17x256 is reported to cut a model."),
    remedy=_STAY_IN_NHWC,
)
def borderline_transpose(op: Operator, target: Target) -> str | None:
    source = op.input(0)
    shallow = source.rank == 4 and source.shape[3] <= limits.SHALLOW_TRANSPOSE_CHANNELS
    proven = limits.PROVEN_SHALLOW_TRANSPOSE_ELEMENTS if shallow else limits.PROVEN_TRANSPOSE_ELEMENTS
    return (
        f"{shape_text(source.shape)} is close to the largest size that can be transposed"
        if source.size > proven
        else None
    )


@rule(
    "refused",
    "CONCATENATION LOGISTIC QUANTIZE RESHAPE STRIDED_SLICE",
    when=f"An activation below rank 4 is flat (1xNxC or NxC), and has more than {limits.MAX_FLAT_ELEMENTS:,} elements.",
    evidence=inferred(
        "by the counts in YOLO logs, 2352x85, 144x1600 and all larger cases are refused, while 84x2100 is not and "
        "1917x91 maps. The limit is put at 192 KiB, which lies between."
    ),
    remedy=_STAY_IN_NHWC,
)
def large_flat_tensor(op: Operator, target: Target) -> str | None:
    flat = next((tensor for tensor in activations(op) if tensor.rank < 4 and is_large_and_flat(tensor)), None)
    if flat is None or _only_joins_rows(op):
        return None
    return f"{shape_text(flat.shape)} is too large for a flat tensor (over {limits.MAX_FLAT_ELEMENTS:,} elements)"


@rule(
    "unknown",
    when=f"Any other flat activation has more than {limits.MAX_FLAT_ELEMENTS:,} elements. This includes a RESHAPE that "
    f"keeps the last axis, up to {limits.PROVEN_ROW_JOINING_ELEMENTS:,} elements.",
    evidence=lacking("the limit probably holds for all operators, but the logs of that RESHAPE disagree."),
    remedy=_STAY_IN_NHWC,
)
def borderline_flat_tensor(op: Operator, target: Target) -> str | None:
    flat = next(filter(is_large_and_flat, activations(op)), None)
    return f"{shape_text(flat.shape)} is large for a flat tensor" if flat else None


@rule(
    "unknown",
    "RESHAPE",
    when=f"It changes the last axis, and has more than {limits.PROVEN_RESHAPE_ELEMENTS:,} elements.",
    evidence=lacking("28x28x255, in YOLOv5's head, is the most known to map. Google says that some large ones do not."),
    remedy=_STAY_IN_NHWC,
)
def large_reshape(op: Operator, target: Target) -> str | None:
    if op.input(0).shape[-1:] != op.output.shape[-1:] and op.output.size > limits.PROVEN_RESHAPE_ELEMENTS:
        return f"{shape_text(op.input(0).shape)} is larger than any tensor known to be reshaped so"
    return None


@rule(
    "refused",
    "CONCATENATION",
    when="An input is constant, unless it is all zeros and one of two.",
    evidence=seen("three inputs, two of them constant. Google documents the exception."),
    remedy="The build pads with zeros, and adds the constant.",
)
def constant_in_concatenation(op: Operator, target: Target) -> str | None:
    constants = [tensor for tensor in op.operands if tensor.is_constant]
    if not constants or (len(op.operands) == 2 and len(constants) == 1 and not constants[0].values.any()):
        return None
    return "it joins a constant to its inputs"


@rule(
    "refused",
    "SPLIT",
    when="It divides the first axis.",
    evidence=seen("8x1x1 and 2x64x32, where a converter has unrolled a batch of matrix products."),
    remedy="The build makes an unrolled matrix product whole again, and turns other splits into slices.",
)
def split_of_batch(op: Operator, target: Target) -> str | None:
    source = op.input(1)
    return (
        f"it splits {shape_text(source.shape)} on its first axis" if op.output.shape[:1] != source.shape[:1] else None
    )


@rule(
    "refused",
    "PAD",
    when="It pads the first axis, or the channels before runtime 13.",
    evidence=documented(),
    remedy="Pad the height and the width only.",
)
def padded_axis(op: Operator, target: Target) -> str | None:
    before, after = op.input(0).shape, op.output.shape
    if before[:1] != after[:1]:
        return "it pads the batch axis"
    return "it pads the channels" if target.runtime < 13 and before[-1:] != after[-1:] else None


@rule(
    "refused",
    "PACK",
    when="It makes a new first axis, before compiler 16.",
    evidence=documented("no packing in the batch. Compiler 16 is seen to map it below rank 4."),
    remedy="Use compiler 16.",
)
def pack_of_batch(op: Operator, target: Target) -> str | None:
    on_batch = op.options["axis"] in (0, -op.output.rank) and len(op.inputs) > 1
    return "it packs on the batch axis" if on_batch and target.compiler_version < 16 else None


@rule(
    "refused",
    "STRIDED_SLICE",
    when="It has an ellipsis or a new-axis mask.",
    evidence=documented(),
    remedy="The build converts it to plain slices.",
)
def slice_mask(op: Operator, target: Target) -> str | None:
    masked = op.options.get("ellipsis_mask") or op.options.get("new_axis_mask")
    return "it has an ellipsis or a new-axis mask" if masked else None


@rule(
    "refused",
    "STRIDED_SLICE",
    when="A stride is not 1 before compiler 16, or is negative.",
    evidence=seen("the stride of 2 in YOLOv5's stem is refused by 15 and mapped by 16. Google documents only 1."),
    remedy=_STRIDED_CONVOLUTION,
)
def slice_stride(op: Operator, target: Target) -> str | None:
    strides = _strides(op) - {1}
    if strides and (target.compiler_version < 16 or min(strides) < 0):
        return f"compiler {target.compiler_version} cannot slice with a stride of {min(strides)}"
    return None


@rule(
    "unknown",
    "STRIDED_SLICE",
    when="A stride is above 2.",
    evidence=lacking("only 1 and 2 have been seen."),
    remedy=_STRIDED_CONVOLUTION,
)
def long_stride(op: Operator, target: Target) -> str | None:
    longest = max(_strides(op), default=1)
    return f"it has a stride of {longest}" if longest > 2 else None


@rule(
    "refused",
    "TILE",
    when="It will be quantized to int8.",
    evidence=seen("converters mark an int8 TILE as version 3, which TFLite 2.6 does not load."),
    remedy=_TILE_REMEDY,
)
def signed_tile(op: Operator, target: Target) -> str | None:
    return "an int8 TILE needs version 3, which does not load" if op.output.is_float or op.version >= 3 else None


@rule(
    "unknown",
    "TILE",
    when="It is anything but one uint8 pixel spread over a map, on compiler 16.",
    evidence=lacking("that is the only case seen."),
    remedy=_TILE_REMEDY,
)
def unproven_tile(op: Operator, target: Target) -> str | None:
    source = op.input(0)
    one_pixel = source.shape == (1, 1, 1, *op.output.shape[3:])
    if one_pixel and source.dtype == "uint8" and target.compiler_version >= 16:
        return None
    return f"no TILE like this one, from {shape_text(source.shape)} in {source.dtype}, has been seen"
