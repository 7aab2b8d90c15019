"""The form of an operator: its type and kind, and the traits by which the compiler may treat it differently."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edgetpu_pipeline.edgetpu.target.checks.tensors import activations
from edgetpu_pipeline.edgetpu.target.rules import judge
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.graph.kinds import CLAMPS, WEIGHTED
from edgetpu_pipeline.graph.qparams import is_8_bit

BROADCASTING = ("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")
_REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
_USUAL_KERNEL_POSITIONS = 7 * 7


@dataclass(frozen=True)
class Form:
    """Its name, such as "int8 ADD of a constant, with a fused RELU6", is its key in the selftest's file."""

    dtype: str
    kind: str
    traits: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.dtype} {self.kind} {', '.join(self.traits)}".rstrip()

    @classmethod
    def named(cls, name: str) -> "Form":
        dtype, kind, *traits = name.split(" ", 2)
        return cls(dtype, kind, tuple(traits[0].split(", ")) if traits else ())

    def includes(self, other: "Form") -> bool:
        """Whether `other` is this form, or a special case of it."""
        return (self.dtype, self.kind) == (other.dtype, other.kind) and set(self.traits) <= set(other.traits)


def form_of(op: Operator) -> Form | None:
    """None unless the operator works on 8-bit values, as those of a float tail do not."""
    if not op.operands or not op.outputs or not (is_8_bit(op.data_input) and is_8_bit(op.output)):
        return None
    traits = list(_traits(op))
    if op.activation in CLAMPS:
        traits.append(f"with a fused {op.activation}")
    verdict = judge(op, Target(), as_quantized=True)
    if verdict.status != "maps" and verdict.rule != "operator":
        traits.append(f"under the rule {verdict.rule}")
    return Form(op.data_input.dtype, op.kind, tuple(traits))


def elements(op: Operator) -> int:
    """The size of its largest activation."""
    return max((tensor.size for tensor in activations(op)), default=0)


def _traits(op: Operator) -> Iterator[str]:
    if op.kind in BROADCASTING:
        yield from _operand_traits(op)
    elif op.kind in WEIGHTED:
        yield from _layer_traits(op)
    else:
        yield from (trait for trait, applies in _other_traits(op).items() if applies)


def _operand_traits(op: Operator) -> Iterator[str]:
    word = "by" if op.kind == "MUL" else "of"
    small = min(op.operands, key=lambda tensor: (not tensor.is_constant, tensor.size))
    is_vector = small.size in (1, *small.shape[-1:])
    if small.is_constant:
        yield f"{word} a constant" if is_vector else f"{word} a constant map"
    elif op.input(0) is op.input(1):
        yield "of a tensor and itself"
    elif small.size < op.output.size:
        yield f"{word} a computed 1x1xC" if is_vector else f"{word} a computed map that is broadcast"


def _layer_traits(op: Operator) -> Iterator[str]:
    weights, options = op.input(1), op.options
    is_dense, is_transposed = op.kind == "FULLY_CONNECTED", op.kind == "TRANSPOSE_CONV"
    stored = weights.data if weights.data is not None else np.zeros(1)
    traits = {
        "on a 1x1 map": not (is_dense or is_transposed) and op.input(0).shape[1:3] == (1, 1),
        "of several rows": is_dense and math.prod(op.output.shape[:-1]) > 1,
        "with computed weights": not weights.is_constant,
        "with a stride": not is_transposed and max(options.get("stride_h", 1), options.get("stride_w", 1)) > 1,
        "with dilation": max(options.get("dilation_h_factor", 1), options.get("dilation_w_factor", 1)) > 1,
        "with a depth multiplier": op.kind == "DEPTHWISE_CONV_2D" and op.output.shape[3] > op.input(0).shape[3],
        "with a kernel above 7x7": not is_dense and math.prod(weights.shape[1:3]) > _USUAL_KERNEL_POSITIONS,
        "with one-hot weights": is_transposed and len(np.unique(stored)) <= 2,
        "with a bias": is_transposed and op.bias is not None,
        "with weights of -128": stored.min(initial=0) == np.iinfo(np.int8).min,
    }
    yield from (trait for trait, applies in traits.items() if applies)


def _other_traits(op: Operator) -> dict[str, bool]:
    x, y, options = op.data_input, op.output, op.options
    keeps_channels = x.shape[-1:] == y.shape[-1:]
    if op.kind == "CONCATENATION":
        return {
            "along the height or width": keeps_channels,
            "that repeats an input": len(set(op.operands)) < len(op.operands),
            "of a constant": len(op.computed_inputs) < len(op.operands),
        }
    if op.kind in _REDUCTIONS:
        return {"over the channels": not keeps_channels, "over one axis": keeps_channels and op.input(1).size == 1}
    return {
        f"to {y.dtype}": x.dtype != y.dtype,
        "of the channels": op.kind == "PAD" and not keeps_channels,
        "of several rows": op.kind == "SOFTMAX" and math.prod(y.shape[:-1]) > 1,
        "with a 1x1 window": (options.get("filter_height"), options.get("filter_width")) == (1, 1),
        "with a stride": op.kind == "STRIDED_SLICE" and op.input(3).is_constant and (op.input(3).values != 1).any(),
        "with half-pixel centres": bool(options.get("half_pixel_centers")),
        "with a transposed operand": bool(options.get("adj_x") or options.get("adj_y")),
    }
