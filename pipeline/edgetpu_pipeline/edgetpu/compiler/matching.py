"""Checks that a compiled file was made from a given model, as far as a compiled file can show.

The compiler keeps the tensors at the ends of what it maps, and the operators that it leaves. It reorders the weights,
but keeps each bias whole, and each run of four weights along the input channels together. Its instructions are opaque.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from edgetpu_pipeline.edgetpu.compiler.compiled import CUSTOM_CODE
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.support.wording import shape_text

_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
_MOST_WORDS = 256  # Of each layer's weights.
_LEAST_BIAS = 256  # Smaller numbers occur in any file.
_LEAST_SHARE = 0.95
_SIGN_BITS = np.uint32(0x80808080)  # The Edge TPU's weights are unsigned.


def structural_difference(source: Graph, segments: Sequence[Graph]) -> str | None:
    """The first tensor or CPU operator in which the compiled file, or its segments, differ from `source`."""
    return next(_structural_differences(source, segments), None)


def compare_weights(source: Graph, contents: Sequence[bytes]) -> dict[Operator, bool]:
    """For each layer that has numbers to look for: whether the compiled files hold them."""
    layers = [op for op in source.operators if op.kind in _LAYERS and op.input(1).is_constant]
    words = {op: (_bias_words(op), _weight_words(op)) for op in layers}
    words = {op: pair for op, pair in words.items() if any(each.size for each in pair)}
    if not words:
        return {}
    wanted = [each for biases, weights in words.values() for each in (biases, weights, weights ^ _SIGN_BITS)]
    found = _occurring(np.concatenate(wanted), contents)

    def are_held(numbers: np.ndarray) -> bool:
        return sum(number in found for number in numbers.tolist()) >= _LEAST_SHARE * numbers.size

    return {
        op: are_held(biases) and (are_held(weights ^ _SIGN_BITS) or are_held(weights))
        for op, (biases, weights) in words.items()
    }


def _structural_differences(source: Graph, segments: Sequence[Graph]) -> Iterator[str]:
    for side in ("inputs", "outputs"):
        ours, theirs = getattr(source, side), [tensor for graph in segments for tensor in getattr(graph, side)]
        names, their_names = {tensor.name for tensor in ours}, {tensor.name for tensor in theirs}
        if not names <= their_names or (len(segments) == 1 and len(ours) != len(theirs)):
            yield f"its {side} are {', '.join(map(_described, theirs))}, not {', '.join(map(_described, ours))}"
    known = {(tensor.name, *_form(tensor)) for tensor in source.tensors}
    by_name = {tensor.name: tensor for tensor in source.tensors}
    for tensor in (tensor for graph in segments for tensor in graph.tensors):
        if tensor.name in by_name and (tensor.name, *_form(tensor)) not in known:
            ours_text = "other values" if tensor.is_constant else _described(by_name[tensor.name])
            yield f"it has {_described(tensor)}, where the build has {ours_text}"
    made = {(op.label, op.output.name) for op in source.operators if op.outputs}
    for op in (op for graph in segments for op in graph.operators if op.custom_code != CUSTOM_CODE):
        if op.outputs and (op.label, op.output.name) not in made:
            yield f"it runs a {op.label} on the CPU that the build does not have"


def _form(tensor: Tensor) -> tuple[object, ...]:
    qparams = tensor.quantization if tensor.is_quantized else None
    content = None if tensor.data is None else tensor.data.tobytes()
    return tensor.dtype, tensor.shape, qparams and (qparams.scales, qparams.zero_points), content


def _described(tensor: Tensor) -> str:
    qparams = tensor.quantization if tensor.is_quantized else None
    scale = f", scale {qparams.scales[0]:.7g}, zero point {qparams.zero_points[0]}" if qparams else ""
    return f"{tensor.name} ({tensor.dtype} {shape_text(tensor.shape)}{scale})"


def _bias_words(op: Operator) -> np.ndarray:
    bias = op.optional_input(2)
    if bias is None or bias.data is None or bias.dtype != "int32":
        return np.empty(0, np.uint32)
    return np.unique(bias.data[np.abs(bias.data) >= _LEAST_BIAS].astype(np.uint32))


def _weight_words(op: Operator) -> np.ndarray:
    weights = op.input(1).data
    if weights is None or weights.itemsize != 1 or weights.shape[-1] < 4 or op.kind == "DEPTHWISE_CONV_2D":
        return np.empty(0, np.uint32)
    words = np.ascontiguousarray(weights[..., : weights.shape[-1] // 4 * 4]).view("<u4").ravel()
    return np.unique(words[np.linspace(0, words.size - 1, min(words.size, _MOST_WORDS)).astype(int)])


def _occurring(words: np.ndarray, contents: Sequence[bytes]) -> set[int]:
    """Those of the 32-bit words that lie anywhere in the files, aligned or not."""
    may_occur = np.zeros(1 << 24, bool)
    may_occur[words >> 8] = True
    found: set[int] = set()
    for content in contents:
        for offset in range(4):
            held = np.frombuffer(content, "<u4", (len(content) - offset) // 4, offset)
            found.update(np.intersect1d(held[may_occur[held >> 8]], words).tolist())
    return found
