"""Recovers the name of a source layer from the name that a converter gave to its tensor."""

import re

_CALL_SCOPES = re.compile(r"^(?:(?:Stateful)?PartitionedCall(?:_\d+)?/)+")
_TENSORFLOW_OPERATION = re.compile(
    r"(?:[A-Z][A-Za-z0-9]*+|add|sub|mul|truediv|concat|convolution|depthwise|batchnorm|resize|conv(?:2d)?_transpose"
    r"|einsum)(?:_?\d++)*+"  # The stock converter numbers int8 tensors once more, with no underscore.
)


def layer_name(tensor_name: str) -> str:
    """`net/block_1/Relu6;net/block_1/BiasAdd` gives `net/block_1`."""
    path = _CALL_SCOPES.sub("", tensor_name.split(";")[0]).split("/")
    if len(path) > 1 and _TENSORFLOW_OPERATION.fullmatch(path[-1]):
        path.pop()
    if len(path) > 1 and path[-1] in ("batchnorm", "resize"):
        path.pop()
    return "/".join(path)
