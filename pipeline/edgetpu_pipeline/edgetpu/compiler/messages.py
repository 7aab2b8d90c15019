"""What the compiler's failures and statuses mean, and what to do about each."""

import re
from dataclasses import dataclass

from edgetpu_pipeline.records.compiler_log import MAPPED, STRANDED, Explanation, Failure

_INSPECT = "`inspect` on the model names the layer."
_UNKNOWN_CODE = re.compile(r"builtin_code out of range: (\d{1,9})")


@dataclass(frozen=True)
class KnownFailure:
    failure: Failure
    markers: tuple[str, ...]
    meaning: str
    remedy: str

    def explained(self, message: str) -> Explanation:
        return Explanation(message=message, meaning=self.meaning + _operator_named(message), remedy=self.remedy)


def _operator_named(message: str) -> str:
    """The compiler knows an operator that is newer than itself only by its number."""
    if not (match := _UNKNOWN_CODE.search(message)):
        return ""
    from edgetpu_pipeline.graph.schema import KINDS

    return f" Code {match[1]} is {KINDS.get(int(match[1]), 'newer than the installed LiteRT, too')}."


NO_REASON = KnownFailure(
    "no_reason_given",
    ("Compilation failed",),
    "The compiler did not finish, and the text gives no reason. It can depend on the input size or on the weights.",
    "Save standard error too. Try another input size, or no segments. `build-edgetpu` looks for the operator at fault.",
)

# One run prints several of these. The first in this list is the cause, and those below are its consequences.
FAILURES = (
    KnownFailure(
        "op_code_unknown",
        ("Op builtin_code out of range",),
        "The model has an operator that is newer than the compiler.",
        "Build the file with `build-edgetpu`, which replaces it with older operators.",
    ),
    KnownFailure(
        "op_version_unknown",
        ("Didn't find op for builtin opcode",),
        "An operator's version is newer than the compiler. One layer can raise the version of all of its kind.",
        "Use compiler 16, and build the file with `build-edgetpu`, which lowers each version as far as it can.",
    ),
    KnownFailure(
        "unresolved_custom_op",
        ("Encountered unresolved custom op", "Didn't find custom op", "TensorFlow op(s)", "Regular TensorFlow ops"),
        "The model has a custom or TensorFlow (Flex) operator. If it is edgetpu-custom-op, it is compiled already.",
        "Replace the layer with built-in operators, or move it to pre- or post-processing.",
    ),
    KnownFailure(
        "dynamic_tensors",
        ("dynamic-sized tensors",),
        "A shape is computed at run time, usually because the batch size was left open.",
        "Convert with a fixed shape and a batch of 1. `build-edgetpu` does, and folds the arithmetic on shapes.",
    ),
    KnownFailure(
        "op_prepare_failed",
        ("no_integer_overflow_from_quantization",),
        "A dead layer has so small a scale that the bound of its fused activation overflows.",
        "Calibrate on real samples, or build the file with `build-edgetpu`, which repairs such scales.",
    ),
    KnownFailure(
        "op_prepare_failed",
        ("bias->type != kTfLiteInt32",),
        "A bias is not int32, as every 8-bit kernel requires.",
        "Quantize to int8 with int32 biases, not to 16x8. `build-edgetpu --requantize` does.",
    ),
    KnownFailure(
        "op_prepare_failed",
        ("failed to prepare", "lacks data"),
        "The compiler's own TFLite, from 2021, rejects an operator's tensors, options or scales.",
        "The node number counts the file's operators from 0. `build-edgetpu` repairs the usual causes.",
    ),
    KnownFailure(
        "not_quantized",
        ("Model not quantized",),
        "This is often untrue: compilers before 16 also say it of a quantized model whose shapes are dynamic.",
        "Run `inspect` on the model to see which it is. `build-edgetpu` fixes the shapes and quantizes in full.",
    ),
    KnownFailure(
        "large_activation_tensors",
        ("Compilation failed due to large activation tensors",),
        "The feature maps do not fit the chip's memory.",
        "Lower the input size, or end the model before its largest tensors. `build-edgetpu` names them.",
    ),
    KnownFailure(
        "timeout",
        ("Compilation timeout.",),
        "An attempt ran out of time, usually because the feature maps are large.",
        "Raise --timeout_sec (in a recipe, compiler.timeout_seconds), or lower the input size.",
    ),
    KnownFailure(
        "crash",
        ("Segmentation fault", "core dumped", "terminate called", "std::out_of_range", "Aborted", "Killed"),
        "The compiler crashed or was killed. Splitting into segments is known to crash it.",
        "Try without segments, or with another input size. `build-edgetpu` looks for the operator at fault.",
    ),
    KnownFailure(
        "internal_error",
        ("Error opening file for writing",),
        "The model compiled, but the result could not be written.",
        "Make the output folder first: the compiler does not.",
    ),
    KnownFailure(
        "internal_error",
        ("per axis quantization is not supported",),
        "A matrix product has an input that is quantized per channel.",
        "Quantize BATCH_MATMUL per tensor, as `build-edgetpu --requantize` does.",
    ),
    KnownFailure(
        "internal_error",
        ("Internal compiler error", "Compilation failed: Internal error"),
        "The compiler gave up without a reason. It can depend on the input size or on the weights.",
        "Use compiler 16, or try another input size. `build-edgetpu` looks for the operator at fault.",
    ),
    KnownFailure(
        "no_reason_given",
        ("Invalid model:", "Model could not be parsed", "Model failed in Tflite interpreter", "Registration failed"),
        "The compiler's own TFLite, from 2021, could not load the file.",
        "Run `inspect` on the model: it lists what does not load.",
    ),
    NO_REASON,
)

STATUSES = {
    MAPPED: ("It runs on the Edge TPU.", ""),
    STRANDED: (
        "The operator itself is supported, but it depends on a refused operator, or the compiler's search gave it up.",
        "Fix the other statuses. If there are none, the search has hidden a failed compilation.",
    ),
    "Operation not supported": (
        "The Edge TPU has no form of this operator.",
        "Replace it, or move it to post-processing. `build-edgetpu` does where it can.",
    ),
    "Operation version not supported": (
        "This version of the operator loads, but does not map. One layer can raise the version of all of its kind.",
        "Use compiler 16. `build-edgetpu` lowers each version as far as it can.",
    ),
    "Operation is working on an unsupported data type": (
        "It has a float, bool or wide integer tensor, or is a custom operator. This is usual for a last DEQUANTIZE.",
        "Quantize the whole model, with 8-bit inputs and outputs, as `build-edgetpu` does.",
    ),
    "Operation is otherwise supported, but not mapped due to some unspecified limitation": (
        "For QUANTIZE, the cause is usually a float input. Otherwise a tensor is too large for its layout.",
        f"Use an 8-bit input, and keep feature maps in NHWC. {_INSPECT}",
    ),
    "Tensor has unsupported rank (up to 3 innermost dimensions mapped)": (
        "An axis before the last three is longer than 1.",
        "Use a batch of 1, and at most four axes.",
    ),
    "For example, a fully-connected or softmax layer with 2D output": (
        "It works across the first axis, the batch.",
        "Use a 1x1 convolution for a Dense layer on rows, and never split the first axis.",
    ),
    "Filter, bias, or other param is not constant at compile-time": (
        "Its weights or parameters are computed at run time.",
        "Fold them into constants, as `build-edgetpu` does where it can.",
    ),
    "Only Strided-Slice with unitary strides supported": (
        "This compiler cannot slice with a stride above 1.",
        "Use compiler 16, or a convolution with that stride.",
    ),
    "Image-interpolation layer won't run precisely enough on Edge TPU": (
        "The resize was refused, to keep precision.",
        "Double the size in steps, or resize on the host.",
    ),
}
_UNKNOWN_STATUS = ("It runs on the CPU, for a reason that is new to this tool.", _INSPECT)


def explain_status(status: str) -> Explanation:
    meaning, remedy = STATUSES.get(status, _UNKNOWN_STATUS)
    return Explanation(message=status, meaning=meaning, remedy=remedy)
