"""Takes out the detour that quantization-aware training makes around a convolution with batch normalization.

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
    steps = _steps_after(layer)
    bias = layer.args[2] if len(layer.args) > 2 else None
    is_transposed = any(flag is True for flag in layer.args[6:7])
    if list(map(_name, steps)) not in _DETOURS or isinstance(bias, Node) or is_transposed:
        return
    zeros = torch.zeros(1, len(weights), *[1] * (weights.dim() - 2))
    offset = _through(steps, zeros if bias is None else bias.reshape(zeros.shape))
    gain = (_through(steps, zeros + _PROBE) - _through(steps, zeros)) / _PROBE
    if gain.shape == zeros.shape and torch.allclose(gain, zeros + 1, rtol=1e-4):
        layer.args = (*layer.args[:2], offset.flatten(), *layer.args[3:])
        steps[-1].replace_all_uses_with(layer)
        for step in reversed(steps):
            layer.graph.erase_node(step)


def _steps_after(node: Node) -> list[Node]:
    """Up to a batch normalization, those that alone read their input and take only constants besides."""
    steps: list[Node] = []
    while len(node.users) == 1 and _name(node) != "batch_norm":
        (reader,) = node.users
        if reader.all_input_nodes != [node] or reader.args[0] is not node:
            break
        steps.append(node := reader)
    return steps


def _through(steps: list[Node], values: Tensor) -> Tensor:
    for step in steps:
        assert callable(step.target)
        values = step.target(values, *step.args[1:], **step.kwargs)
    return values


def _name(node: Node) -> str:
    return getattr(getattr(node.target, "overloadpacket", None), "__name__", "")
