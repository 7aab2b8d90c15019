"""Recovers a source layer's name from the one that a converter gave to its tensor, and finds layers by name."""

import difflib
import re

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph.model import Graph, Operator
from edgetpu_pipeline.support.wording import few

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


def operators_named(graph: Graph, layer: str, setting: str, part: str = "the model") -> list[Operator]:
    """The operators of a layer that the user names in `setting`. Whole parts of its path are enough."""
    if named := [op for op in graph.operators if f"/{layer.strip('/')}/" in f"/{op.origin}/" and layer.strip("/")]:
        return named
    names = list(dict.fromkeys(op.origin for op in graph.operators))
    raise InputError(
        f"{setting} names {layer!r}, and {part} has no such layer. It may have merged with the one before.",
        f"The nearest names are {few(difflib.get_close_matches(layer, names, 5, 0), 5)}. `inspect` lists them all.",
    )
