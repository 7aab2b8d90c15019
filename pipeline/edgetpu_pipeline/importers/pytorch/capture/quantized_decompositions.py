"""What each quantized operator computes before it rounds, written in float.

A decomposition takes its operator's arguments. It ignores the output's scale and zero point, which are read from the
result of the real kernel: some kernels, such as that of add_scalar, choose their own.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Decomposition = Callable[..., Tensor]


def quantized_decomposition(name: str) -> Decomposition | None:
    """For an operator of the `quantized` namespace. A dynamic one finds its scales as it runs, and stays float."""
    name = name.replace("_dynamic", "")
    if name in _DECOMPOSITIONS:
        return _DECOMPOSITIONS[name]
    if "_relu" in name and (plain := _DECOMPOSITIONS.get(name.replace("_relu", ""))):
        return lambda *arguments: plain(*arguments).relu()
    return None


def _convolve(rank: int, x: Tensor, packed: Any, *_: Any) -> Tensor:
    weight, bias = getattr(torch.ops.quantized, f"conv{rank}d_unpack")(packed)
    # One dimension is packed as two.
    stride, padding, dilation = (sizes[-rank:] for sizes in (packed.stride(), packed.padding(), packed.dilation()))
    convolve = getattr(functional, f"conv{rank}d")
    return convolve(x.dequantize(), weight.dequantize(), bias, stride, padding, dilation, packed.groups())


def _convolve_transposed(rank: int, x: Tensor, packed: Any, *_: Any) -> Tensor:
    weight, bias = getattr(torch.ops.quantized, f"conv_transpose{rank}d_unpack")(packed)
    stated = (packed.stride(), packed.padding(), packed.output_padding(), packed.dilation())
    stride, padding, extra, dilation = (sizes[-rank:] for sizes in stated)
    convolve = getattr(functional, f"conv_transpose{rank}d")
    return convolve(x.dequantize(), weight.dequantize(), bias, stride, padding, extra, packed.groups(), dilation)


def _linear(x: Tensor, packed: Any, *_: Any) -> Tensor:
    weight, bias = torch.ops.quantized.linear_unpack(packed)
    return functional.linear(x.dequantize(), weight.dequantize(), bias)


def _operands(first: Any, second: Any) -> tuple[Tensor, Tensor | float]:
    """The quantized one first. The other may be a number, also one that tracing wrapped in a tensor."""
    first, second = (first, second) if isinstance(first, Tensor) else (second, first)
    return first, second if isinstance(second, Tensor) and second.is_quantized else float(second)


def _add(first: Any, second: Any, *_: Any) -> Tensor:
    x, other = _operands(first, second)
    if isinstance(other, Tensor):
        return x.dequantize() + other.dequantize()
    return x.dequantize() + round(other / x.q_scale()) * x.q_scale()  # The kernel adds a whole number of LSB.


def _multiply(first: Any, second: Any, *_: Any) -> Tensor:
    x, other = _operands(first, second)
    return x.dequantize() * (other.dequantize() if isinstance(other, Tensor) else other)


def _concatenate(parts: Sequence[Tensor], axis: int, *_: Any) -> Tensor:
    return torch.cat([part.dequantize() for part in parts], axis)


def _batch_norm(x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, eps: float, *_: Any) -> Tensor:
    return functional.batch_norm(x.dequantize(), mean, variance, weight, bias, eps=eps)


def _instance_norm(x: Tensor, weight: Any, bias: Any, eps: float, *_: Any) -> Tensor:
    return functional.instance_norm(x.dequantize(), weight=weight, bias=bias, eps=eps)


def _as_in_float(function: Callable[..., Tensor], kept: slice) -> Decomposition:
    """`kept` picks the arguments, after the input, that the float function takes too."""
    return lambda x, *arguments: function(x.dequantize(), *arguments[kept])


_DECOMPOSITIONS: dict[str, Decomposition] = {
    **{f"conv{rank}d": partial(_convolve, rank) for rank in (1, 2)},
    **{f"conv_transpose{rank}d": partial(_convolve_transposed, rank) for rank in (1, 2)},
    **dict.fromkeys(("batch_norm", "batch_norm1d", "batch_norm2d", "batch_norm3d"), _batch_norm),
    **dict.fromkeys(("add", "add_scalar"), _add),
    **dict.fromkeys(("mul", "mul_scalar"), _multiply),
    "conv2d_add": lambda x, other, packed, *_: _convolve(2, x, packed) + other.dequantize(),
    "linear": _linear,
    "linear_fp16": lambda x, packed: functional.linear(x, *torch.ops.quantized.linear_unpack_fp16(packed)),
    "linear_leaky_relu": lambda x, packed, _, __, slope: functional.leaky_relu(_linear(x, packed), slope),
    "linear_tanh": lambda x, packed, *_: _linear(x, packed).tanh(),
    "matmul": lambda first, second, *_: first.dequantize() @ second.dequantize(),
    "prelu": lambda x, slopes, *_: functional.prelu(x.dequantize(), slopes.dequantize()),
    "cat": _concatenate,
    "instance_norm": _instance_norm,
    "layer_norm": _as_in_float(functional.layer_norm, slice(4)),
    "group_norm": _as_in_float(functional.group_norm, slice(4)),
    "max_pool1d": _as_in_float(torch.max_pool1d, slice(5)),
    "max_pool2d": _as_in_float(torch.max_pool2d, slice(5)),
    "relu6": _as_in_float(functional.relu6, slice(0)),
    "hardswish": _as_in_float(functional.hardswish, slice(0)),
    "sigmoid": _as_in_float(torch.sigmoid, slice(0)),
    "dropout": _as_in_float(torch.clone, slice(0)),
    "leaky_relu": _as_in_float(functional.leaky_relu, slice(1)),
    "softmax": _as_in_float(torch.softmax, slice(1)),
    "clamp": _as_in_float(torch.clamp, slice(2)),
    "threshold": _as_in_float(torch.threshold, slice(2)),
    "elu": _as_in_float(functional.elu, slice(2, 3)),
    "celu": _as_in_float(functional.celu, slice(2, 3)),
}
