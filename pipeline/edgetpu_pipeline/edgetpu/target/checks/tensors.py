"""Rules for every operator: its version, and the types and ranks of its tensors."""

from edgetpu_pipeline.edgetpu.target.evidence import documented, inferred, lacking, reported, rule, seen
from edgetpu_pipeline.edgetpu.target.kinds import KINDS
from edgetpu_pipeline.edgetpu.target.loadable import load_problem
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.support.wording import shape_text

_EIGHT_BIT = ("int8", "uint8")
_NOT_EIGHT_BIT = "it works on {}, and the Edge TPU takes only 8-bit integers"
_LOWER_THE_VERSION = (
    "A converter gives all operators of a kind the highest version that any of them needs. "
    "The build gives each its own, as low as it can be."
)

# The inputs that hold weights, sizes or axes, and not activations.
PARAMETER_POSITIONS = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "SLICE"), (1, 2)),
    **dict.fromkeys(("EXPAND_DIMS", "PAD", "PRELU", "RESHAPE", "TILE", "TRANSPOSE"), (1,)),
    **dict.fromkeys(("MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM"), (1,)),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), (1,)),
    "FULLY_CONNECTED": (2,),
    "SPLIT": (0,),
    "STRIDED_SLICE": (1, 2, 3),
    "TRANSPOSE_CONV": (0, 1, 3),
}


def activations(op: Operator) -> list[Tensor]:
    """What flows into and out of an operator, without its parameters or its state."""
    parameters = PARAMETER_POSITIONS.get(op.kind, ())
    inputs = [tensor for position, tensor in enumerate(op.inputs) if tensor and position not in parameters]
    return [tensor for tensor in (*inputs, *op.outputs) if not tensor.is_constant and not tensor.is_variable]


@rule(
    "refused",
    when="The compiler's TFLite lacks the operator, or this version of it. The whole file then fails to load.",
    evidence=seen("GELU, TRANSPOSE_CONV 4 and custom operators. TFLite 2.6 rejects and accepts what compiler 16 does."),
    remedy=f"{_LOWER_THE_VERSION} It legalizes the operators that need more.",
    as_stored=True,
)
def does_not_load(op: Operator, target: Target) -> str | None:
    problem = load_problem(op.kind, op.custom_code, op.version)
    return f"it does not load: {problem}" if problem else None


@rule(
    "refused",
    "CUSTOM",
    when="Always.",
    evidence=seen("the decoders of SSD and PoseNet."),
    remedy="None is needed for a detector's post-processing. Otherwise, use built-in operators.",
)
def custom_operator(op: Operator, target: Target) -> str | None:
    return "custom operators run on the CPU"


@rule(
    "refused",
    when="An activation holds indices, counts or booleans, which quantization leaves as they are.",
    evidence=seen("bool, int32 and int64, as in ARG_MAX, CAST and comparisons."),
    remedy="At the end of a model, the build moves it to the tail. It folds arithmetic on shapes.",
)
def indices_or_booleans(op: Operator, target: Target) -> str | None:
    exact = (t.dtype for t in activations(op) if not (t.is_float or t.is_quantized or t.dtype in _EIGHT_BIT))
    dtype = next(exact, None)
    return _NOT_EIGHT_BIT.format(dtype) if dtype else None


@rule(
    "refused",
    when="An activation is neither int8 nor uint8.",
    evidence=seen("float32 and float16 models, and the QUANTIZE and DEQUANTIZE of float inputs and outputs."),
    remedy="Quantize the whole model, with 8-bit inputs and outputs. The build does.",
    as_stored=True,
)
def data_type(op: Operator, target: Target) -> str | None:
    wide = next((tensor.dtype for tensor in activations(op) if tensor.dtype not in _EIGHT_BIT), None)
    return _NOT_EIGHT_BIT.format(wide) if wide else None


@rule(
    "refused",
    when="An axis before the last three is longer than 1.",
    evidence=seen("PACK to 1x10x10x2x128. Google documents the limit."),
    remedy="Keep at most three axes longer than 1. The build removes a batch, and the extra axes that it can.",
)
def outer_dimension(op: Operator, target: Target) -> str | None:
    deep = next((tensor for tensor in activations(op) if any(size > 1 for size in tensor.shape[:-3])), None)
    return f"{shape_text(deep.shape)} has an axis longer than 1 before its last three" if deep else None


@rule(
    "refused",
    " ".join(sorted(PARAMETER_POSITIONS)),
    when="Weights, a bias, a size or an axis is computed at run time.",
    evidence=documented("sizes and parameters must be constant."),
    remedy="Export with fixed shapes. The build folds what can be known in advance.",
)
def computed_parameter(op: Operator, target: Target) -> str | None:
    parameters = (op.optional_input(position) for position in PARAMETER_POSITIONS[op.kind])
    computed = next((tensor for tensor in parameters if tensor and not tensor.is_constant), None)
    return f"its parameter {computed.name} is not a constant" if computed else None


@rule(
    "refused",
    when="The operator came with a later runtime than the one compiled for.",
    evidence=seen("TRANSPOSE on compiler 15. Google's table gives each operator's first runtime."),
    remedy="Use compiler 16, without --min-runtime-version.",
)
def runtime_too_old(op: Operator, target: Target) -> str | None:
    kind = KINDS.get(op.kind)
    if kind and kind.runtime > target.runtime:
        return f"it needs runtime {kind.runtime}, and the target is runtime {target.runtime}"
    return None


@rule(
    "refused",
    "ADD",
    when="Version 4, even on int8.",
    evidence=inferred("three int64 ADDs in YOLOv10's head raise every ADD to 4, and the first of them is the cut."),
    remedy=_LOWER_THE_VERSION,
    as_stored=True,
)
def add_version(op: Operator, target: Target) -> str | None:
    return f"version {op.version} of ADD loads, but does not map" if op.version >= 4 else None


@rule(
    "refused",
    "FULLY_CONNECTED",
    when="Version 5 or `keep_num_dims`, before compiler 15.",
    evidence=reported("on compiler 14.1, every Dense of such a model."),
    remedy="Use compiler 16. The build converts it to a 1x1 convolution.",
)
def dense_version(op: Operator, target: Target) -> str | None:
    if target.compiler_version < 15 and (op.version >= 5 or op.options.get("keep_num_dims")):
        return f"compiler {target.compiler_version} maps FULLY_CONNECTED only up to version 4"
    return None


@rule(
    "unknown",
    when="The version loads, but is above the one in the table of operators.",
    evidence=lacking("only the plain 8-bit versions are known to map."),
    remedy=_LOWER_THE_VERSION,
    as_stored=True,
)
def unproven_version(op: Operator, target: Target) -> str | None:
    kind = KINDS.get(op.kind)
    if kind and kind.status == "maps" and op.version > kind.highest_version:
        return f"it has version {op.version}, and only versions up to {kind.highest_version} are known to map"
    return None


@rule(
    "unknown",
    when="An activation has more than four axes, though only its last three are longer than 1.",
    evidence=lacking("Google's wording allows it, but no such tensor has been seen to map."),
    remedy="The build drops the leading axes.",
)
def high_rank(op: Operator, target: Target) -> str | None:
    high = next((tensor for tensor in activations(op) if tensor.rank > 4), None)
    return f"{shape_text(high.shape)} has more than four axes" if high else None
