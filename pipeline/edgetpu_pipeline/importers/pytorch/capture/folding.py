"""Folds the batch normalization that quantization-aware training (QAT) keeps after a convolution.

Training rounds the weights as they will be once the normalization is folded in, undoes that scaling on the
result, and then normalizes. In eval mode the two scalings cancel, and the rounded weights can be kept as they are.

    conv(x, rounded(w * k)) / k + b -> batch_norm        becomes        conv(x, rounded(w * k), bias)
"""

import torch
from torch import Tensor
from torch.fx import Graph, Node

from edgetpu_pipeline.importers.pytorch.capture.rounding import stored_integers

_LAYERS = {"conv1d", "conv2d", "convolution", "_convolution", "linear"}
_DETOURS = (["div", "batch_norm"], ["div", "add", "batch_norm"])
_PROBE = 1024.0  # Large, so that the offset costs the gain no precision.


@torch.inference_mode()
def fold_trained_batch_norms(graph: Graph) -> None:
    for layer in graph.nodes:
        if _name(layer) in _LAYERS and (weights := stored_integers(layer.args[1])) is not None:
            _fold(layer, weights)


def _fold(layer: Node, weights: Tensor) -> None:
    nodes = _nodes_after(layer)
    bias = layer.args[2] if len(layer.args) > 2 else None
    is_transposed = any(flag is True for flag in layer.args[6:7])
    if list(map(_name, nodes)) not in _DETOURS or isinstance(bias, Node) or is_transposed:
        return
    zeros = torch.zeros(1, len(weights), *[1] * (weights.dim() - 2))
    offset = _through(nodes, zeros if bias is None else bias.reshape(zeros.shape))
    gain = (_through(nodes, zeros + _PROBE) - _through(nodes, zeros)) / _PROBE
    if gain.shape == zeros.shape and torch.allclose(gain, zeros + 1, rtol=1e-4):
        layer.args = (*layer.args[:2], offset.flatten(), *layer.args[3:])
        nodes[-1].replace_all_uses_with(layer)
        for node in reversed(nodes):
            layer.graph.erase_node(node)


def _nodes_after(node: Node) -> list[Node]:
    """The chain of nodes up to a batch normalization. Each is its input's only reader, and the rest are constants."""
    nodes: list[Node] = []
    while len(node.users) == 1 and _name(node) != "batch_norm":
        (reader,) = node.users
        if reader.all_input_nodes != [node] or reader.args[0] is not node:
            break
        nodes.append(node := reader)
    return nodes


def _through(nodes: list[Node], values: Tensor) -> Tensor:
    for node in nodes:
        assert callable(node.target)
        values = node.target(values, *node.args[1:], **node.kwargs)
    return values


def _name(node: Node) -> str:
    return getattr(getattr(node.target, "overloadpacket", None), "__name__", "")
