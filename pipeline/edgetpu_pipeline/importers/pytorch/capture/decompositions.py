"""Tells which float operators PyTorch can export, and decomposes those that it cannot, or whose export does not map."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.nn import functional
from torch.onnx._internal.torchscript_exporter import registration

OPSET = 20
# The exporter has these, but a model that draws random numbers is not ready to be deployed.
RANDOM = {"bernoulli", "uniform", "normal", "rand", "randn", "rand_like", "randn_like", "randint", "randperm"}


def is_exportable(op: Any) -> bool:
    """The exporter has some quantized operators too, with mistakes. Their decompositions are exported instead."""
    name = pure_name(op)
    return (
        op.namespace == "aten" and name not in RANDOM and registration.registry.is_registered_op(f"aten::{name}", OPSET)
    )


def pure_name(op: Any) -> str:
    """That of `relu_` is `relu`, and that of `__iand__` is `__and__`."""
    name: str = op.overloadpacket.__name__
    return name.replace("__i", "__") if name.endswith("__") else name.removesuffix("_")


def pure_form(op: Any) -> Callable[..., Any]:
    """The operator itself, if it writes to no argument or has no other form."""
    function = getattr(getattr(torch.ops, op.namespace), pure_name(op), None)
    if not (function and op._schema.is_mutable):
        return op
    return lambda *arguments, out=None, **keywords: function(*arguments, **keywords)


def float_decomposition(op: Any) -> Callable[..., Any] | None:
    """A decomposition may return NotImplemented, for arguments with which the operator is best left as it is."""
    name = pure_name(op)
    if op.namespace != "aten" or name in RANDOM:
        return None
    if name in _DECOMPOSITIONS or is_exportable(op):
        return _DECOMPOSITIONS.get(name)
    if op._schema.is_mutable:
        return pure_form(op) if name != op.overloadpacket.__name__ and pure_form(op) is not op else None
    if name.endswith("_copy") and (view := getattr(torch.ops.aten, name.removesuffix("_copy"), None)):
        return view
    return decomposition_table.get(op, op.decompose)


def _adaptive_average(x: Tensor, sizes: Sequence[int]) -> Any:
    """ONNX has only windows of one size, and these differ where the output does not divide the input."""
    axes = dict(enumerate(sizes, start=x.dim() - len(sizes)))
    if all(x.shape[axis] % size == 0 for axis, size in axes.items()):
        return NotImplemented
    for axis, size in axes.items():
        length = x.shape[axis]
        windows = [(place * length // size, -(-(place + 1) * length // size)) for place in range(size)]
        x = torch.cat([x.narrow(axis, start, end - start).mean(axis, keepdim=True) for start, end in windows], axis)
    return x


def _stored_batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> Any:
    """Inference needs only the first of the results. The last argument is epsilon."""
    if mean is None:
        return NotImplemented
    return (functional.batch_norm(x, mean, variance, weight, bias, eps=rest[-1]),)


def _group_norm(x: Tensor, weight: Any, bias: Any, *sizes_and_epsilon: Any) -> tuple[Tensor]:
    *_, groups, epsilon = sizes_and_epsilon
    return (functional.group_norm(x, groups, weight, bias, epsilon),)


def _slice_scatter(
    whole: Tensor, part: Tensor, axis: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    result = whole.clone()
    torch.ops.aten.slice(result, axis, start, end, step).copy_(part)
    return result


def _select_scatter(whole: Tensor, part: Tensor, axis: int, index: int) -> Tensor:
    result = whole.clone()
    result.select(axis, index).copy_(part)
    return result


def _view(x: Tensor, shape: Any) -> Any:
    """The exporter runs the recording again, and its tensors may have another memory layout."""
    return NotImplemented if isinstance(shape, torch.dtype) else x.reshape(shape)


def _cast(x: Tensor, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    return x.to(dtype or x.dtype)


def _fill(x: Tensor, value: Any) -> Tensor:
    return torch.as_tensor(value, dtype=x.dtype).expand(x.shape)


_DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("adaptive_avg_pool1d", "adaptive_avg_pool2d"), _adaptive_average),
    **dict.fromkeys(
        ("native_batch_norm", "_native_batch_norm_legit_no_training", "_native_batch_norm_legit_functional"),
        _stored_batch_norm,
    ),
    **dict.fromkeys(("clone", "contiguous"), lambda x, **_: x),
    "_adaptive_avg_pool2d": functional.adaptive_avg_pool2d,
    "_add_relu": lambda x, other, alpha=1: torch.add(x, other, alpha=alpha).relu(),
    "_softmax": lambda x, axis, _: x.softmax(axis),
    "_log_softmax": lambda x, axis, _: x.log_softmax(axis),
    "_to_copy": _cast,
    "_unsafe_view": torch.reshape,
    "view": _view,
    "native_group_norm": _group_norm,
    "copy": lambda x, source, *_, **__: source.to(x.dtype).expand(x.shape),
    "fill": _fill,
    "zero": torch.zeros_like,
    "slice_scatter": _slice_scatter,
    "select_scatter": _select_scatter,
}
