"""What can be asked of one of PyTorch's operators: whether it can be exported, and its form that writes nothing."""

from collections.abc import Callable
from typing import Any

import torch
from torch.onnx._internal.torchscript_exporter import registration

OPSET = 20
# The exporter has these, but a model that draws random numbers is not ready to be deployed.
RANDOM = {"bernoulli", "uniform", "normal", "rand", "randn", "rand_like", "randn_like", "randint", "randperm"}


def is_exportable(op: Any) -> bool:
    """The exporter has some quantized operators too, with mistakes. Their twins are exported instead."""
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
