"""Normalization folding: moves an image's mean and std into a float graph, which then takes raw pixels.

Given                                     Result
    x = (pixels - mean) / std                 u = (pixels - zero) * scale       the input's qparams
    y = conv(pad(x * a + b), w, bias)         y = conv(pad(u), w', bias')

Padding is filled with the pixel `zero`, where the source fills it with each channel's mean. So the fold is right at
the borders only if one whole pixel value is within half an LSB of every mean. Otherwise one operator goes in front.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgetpu_pipeline.data.inputs import InputSpec, Normalization
from edgetpu_pipeline.graph import Builder, Graph, Operator, Quantization, Tensor
from edgetpu_pipeline.graph.layers import Layer, layer_of
from edgetpu_pipeline.records.preprocessing import Preprocessing
from edgetpu_pipeline.records.rewrites import AppliedRewrite
from edgetpu_pipeline.rewrites.engine import Rewritten, checked

_REASON = "The mean and std are folded into the model, which then takes raw RGB pixels."
_HALF_AN_LSB = 0.5001
_AVERAGING = ("AVERAGE_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")


class _Affine(Normalization):
    """A normalization, split into the input's qparams (`scale` and the pixel `zero`) and a rest for the weights."""

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def zero(self) -> int:
        return int(np.clip(np.rint((self.mean.min() + self.mean.max()) / 2), 0, 255))

    @property
    def scale(self) -> float:
        return float(np.abs(self.gain).max())

    @property
    def is_centred(self) -> bool:
        return bool(np.abs(self.mean - self.zero).max() <= _HALF_AN_LSB)

    @property
    def is_uniform(self) -> bool:
        return not self.reverses and bool(np.allclose(self.gain, self.scale, rtol=1e-6, atol=0))


def fold_normalization(graph: Graph, inputs: Sequence[InputSpec]) -> Rewritten:
    """Each image input gets the qparams under which its int8 value is the pixel minus 128."""
    folded = graph.pruned()
    for position, spec in enumerate(inputs):
        if spec.image:
            folded = _take_pixels(folded, position, spec.image)
    images = tuple(spec.name for spec in inputs if spec.image)
    return checked(graph, folded, AppliedRewrite(name="fold-normalization", reason=_REASON, layers=images))


def _take_pixels(graph: Graph, position: int, image: Preprocessing) -> Graph:
    source = graph.inputs[position]
    normalized, affine = _absorb_leading_operators(graph, source, _Affine.of(image))
    pixels = source.but(dtype="float32", quantization=Quantization.of(affine.scale, affine.zero - 128))
    graph = graph.but(inputs=(*graph.inputs[:position], pixels, *graph.inputs[position + 1 :]))
    builder, start = Builder(f"{source.name}/normalization"), pixels
    if (folded := _folded(graph, normalized, affine)) is not None:
        graph = graph.splice(folded)
    elif affine.is_uniform and affine.is_centred and normalized not in graph.outputs:
        pass  # The input's qparams alone normalize it, to within half an LSB.
    elif (folded := _folded(graph, normalized, replace(affine, mean=np.zeros_like(affine.mean)))) is not None:
        shifts = affine.reordered((affine.zero - affine.mean) * affine.scale)
        start = builder.binary("ADD", pixels, shifts, pixels.but(name=builder.name("centred"), quantization=None))
        graph = graph.splice(folded)
    else:
        name = builder.name("normalized") if normalized is source else normalized.name
        start = _normalize(builder, pixels, affine, normalized.but(name=name, dtype="float32"))
    leading = graph.upstream([normalized])
    rest = graph.splice(dict.fromkeys(leading, ())).substitute({normalized: start})
    return rest.but(operators=(*builder.operators, *rest.operators))


def _absorb_leading_operators(graph: Graph, tensor: Tensor, affine: _Affine) -> tuple[Tensor, _Affine]:
    """Absorbs the model's own rescaling layers. Left in place, each would round the image once more."""
    while (op := graph.sole_consumer(tensor)) and op.output.shape == tensor.shape and op.output not in graph.outputs:
        if (absorbed := _through(op, tensor, affine)) is None:
            break
        tensor, affine = op.output, absorbed
    return tensor, affine


def _through(op: Operator, tensor: Tensor, affine: _Affine) -> _Affine | None:
    if op.kind == "CAST" and op.output.is_float:
        return affine
    if op.kind == "REVERSE_V2" and op.input(1).is_constant and op.input(1).values.tolist() in ([3], [-1]):
        return affine.flipped() if tensor.shape[-1] == affine.channels else None  # A grey image may end in its width.
    constants = [operand for operand in op.operands if operand.is_constant and operand.is_float]
    if op.kind not in ("ADD", "SUB", "MUL", "DIV") or len(constants) != 1 or op.activation != "NONE":
        return None
    if constants[0].size > 1 and not constants[0].size == constants[0].shape[-1] == affine.channels:
        return None
    values, is_first = constants[0].values.ravel().astype(np.float64), op.input(0) is tensor
    if op.kind in ("ADD", "SUB"):
        shifted = affine.plus(values if op.kind == "ADD" else -values)
        return shifted.times(-1) if op.kind == "SUB" and not is_first else shifted
    if not values.all() or (op.kind == "DIV" and not is_first):
        return None
    return affine.times(values) if op.kind == "MUL" else replace(affine, gain=affine.gain / values)


def _folded(graph: Graph, tensor: Tensor, affine: _Affine) -> dict[Operator, list[Operator]] | None:
    """New weights for all the layers that `tensor` reaches, or None if one of them cannot absorb `affine`."""
    if tensor in graph.outputs:
        return None
    folded: dict[Operator, list[Operator]] = {}
    for op in graph.consumers(tensor):
        if (layer := layer_of(op)) and _can_fold(layer, affine):
            folded[op] = [_fold(layer, affine)]
        elif _commutes(op, affine) and (further := _folded(graph, op.output, affine)) is not None:
            folded |= further
            if op.output.quantization:
                return None
        else:
            return None
    return folded


def _commutes(op: Operator, affine: _Affine) -> bool:
    """Whether `op` can run before the normalization. It must keep the channels innermost and in order."""
    if op.kind == "PAD":
        return affine.is_centred and op.output.shape[-1] == op.input(0).shape[-1]
    if op.kind == "MAX_POOL_2D":
        return op.activation == "NONE" and bool((affine.gain > 0).all())
    if op.kind == "RESHAPE":
        return op.output.rank == 2 and op.output.shape[-1] % affine.channels == 0
    return op.kind in (*_AVERAGING, "SPACE_TO_DEPTH") and op.activation == "NONE"


def _can_fold(layer: Layer, affine: _Affine) -> bool:
    if layer.depth % affine.channels or layer.op.kind == "TRANSPOSE_CONV" or (layer.is_depthwise and affine.reverses):
        return False
    return affine.is_centred or not layer.reads_padding


def _fold(layer: Layer, affine: _Affine) -> Operator:
    repeats = layer.depth // affine.channels
    gains = layer.spread(np.tile(affine.gain / affine.scale, repeats))
    offsets = layer.spread(np.tile(affine.at(affine.zero), repeats))
    matrix = layer.matrix * gains
    if affine.reverses:
        matrix = affine.reordered(matrix.reshape(layer.channels, -1, affine.channels))
    op = layer.with_values(matrix.reshape(layer.channels, -1), layer.bias + (layer.matrix * offsets).sum(1))
    return op.with_input(1, layer.weights) if affine.is_uniform else op


def _normalize(builder: Builder, pixels: Tensor, affine: _Affine, out: Tensor | None) -> Tensor:
    """The whole normalization as one 1x1 convolution."""
    channels, gains, offsets = affine.channels, affine.gain / affine.scale, affine.at(affine.zero)
    if pixels.rank != 4 or pixels.shape[3] != channels:
        image = builder.reshape(pixels, (1, 1, pixels.size // channels, channels))
        return builder.reshape(_normalize(builder, image, affine, None), out.shape if out else pixels.shape, out)
    if affine.reverses:
        weights = affine.reordered(np.eye(channels) * gains[:, None]).reshape(channels, 1, 1, channels)
        return builder.conv(pixels, weights, offsets, out=out)
    return builder.conv(pixels, gains.reshape(1, 1, 1, channels), offsets, depthwise=True, out=out)
