"""Makes a quantized model take an image's raw RGB pixels, where it took quantized normalized values.

before:  x (normalized) -> ...
after:   pixels -> QUANTIZE -> x -> ...          for one whole-numbered mean and one std
         pixels -> CONV_2D 1x1 -> x -> ...       for any others, and for BGR
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgetpu_pipeline.data.inputs import InputSpec, Normalization
from edgetpu_pipeline.graph import Builder, Graph, Quantization, Tensor
from edgetpu_pipeline.graph.qparams import Span, is_8_bit, quantized_weights, span
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.rewrites import AppliedRewrite
from edgetpu_pipeline.rewrites.engine import Rewritten, checked
from edgetpu_pipeline.rewrites.repairs.io_types import with_input_type

# A scale of 1/128 and a zero point of 128 are usual for a mean and std of 127.5, and are 1 LSB off at white.
_CLOSE_ENOUGH_LSB = 1.01
_ROUNDING_LSB = 0.501
_INT8_WEIGHTS = np.arange(127, 63, -1)
_LEAST_OVERLAP = 0.7
_PLAIN_SPANS = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0), (-128.0, 127.0))
_NAMED_SPANS = {"ImageNet's mean and std": (-2.118, 2.64), "Caffe's means": (-123.68, 151.06)}
_SAME_SPAN_OVERLAP = 0.95


def take_pixels(source: Graph, inputs: Sequence[InputSpec], *, exactly: bool = False) -> Rewritten:
    """With `exactly`, a convolution gives each pixel value the same integer that the source rounds it to."""
    graph, changed = source, []
    for position, spec in enumerate(inputs):
        x = graph.inputs[position]
        if not (spec.image and is_8_bit(x)):
            continue
        normalization = Normalization.of(spec.image)
        if _holds_pixels(x, normalization, _ROUNDING_LSB if exactly else _CLOSE_ENOUGH_LSB):
            continue
        if exactly:  # Only int8 weights have a scale for each channel.
            graph = with_input_type(graph, x, "int8")
        graph = _with_normalization(graph, graph.inputs[position], normalization, exactly)
        changed.append(spec.name)
    reason = "The model takes raw RGB pixels, and normalizes them itself."
    applied = AppliedRewrite(name="pixel-input", reason=reason, layers=tuple(changed))
    return replace(checked(source, graph, applied), notices=input_range_notices(source, inputs))


def input_range_notices(graph: Graph, inputs: Sequence[InputSpec]) -> tuple[Notice, ...]:
    images = ((x, spec) for x, spec in zip(graph.inputs, inputs, strict=True) if spec.image and is_8_bit(x))
    return tuple(filter(None, (_contradiction(x, s) if s.declared else _unusual_range(x, s) for x, s in images)))


def with_unit_input(graph: Graph) -> Graph:
    """Gives a model that takes pixels the input qparams under which the same bytes stand for 0 to 1."""
    (x,) = graph.inputs
    assert x.quantization
    unit = Quantization.of(1 / 255, np.iinfo(x.dtype).min)
    if x.quantization.zero_point == unit.zero_point and np.isclose(x.quantization.scale, unit.scale, rtol=1e-6, atol=0):
        return graph
    black, white = span(x)
    channels = x.shape[-1]
    return _with_mixer(graph, x, unit, np.eye(channels) * (white - black), np.full(channels, black))


def _holds_pixels(x: Tensor, normalization: Normalization, most_lsb: float) -> bool:
    """Whether the bytes of `x` are the pixels already."""
    assert x.quantization
    black, white = span(x)
    error = max(np.abs(normalization.at(0) - black).max(), np.abs(normalization.at(255) - white).max())
    return not normalization.reverses and error <= most_lsb * x.quantization.scale


def _with_normalization(graph: Graph, x: Tensor, normalization: Normalization, exactly: bool) -> Graph:
    mean, gain, lowest = normalization.mean, normalization.gain, np.iinfo(x.dtype).min
    fits_qparams = not normalization.reverses and len(set(mean)) == len(set(gain)) == 1 and mean[0] in range(256)
    if exactly or not fits_qparams:
        matrix = normalization.reordered(np.diag(255 * gain))
        return _with_mixer(graph, x, Quantization.of(1 / 255, lowest), matrix, normalization.at(0))
    pixels = x.but(quantization=Quantization.of(gain[0], lowest + int(mean[0])))
    builder = Builder(x.name)
    builder.unary("QUANTIZE", pixels, x)
    return _prefixed(graph, x, pixels, builder)


def _with_mixer(graph: Graph, x: Tensor, qparams: Quantization, matrix: np.ndarray, offsets: np.ndarray) -> Graph:
    """Adds an input with `qparams`, and a 1x1 convolution that computes `x` as `matrix @ pixel + offsets`."""
    pixels, channels = x.but(quantization=qparams), len(offsets)
    builder = Builder(x.name)
    real = builder.constant(matrix.reshape(channels, 1, 1, channels))
    weights = _weights_for_exact_bias(real, offsets) if x.dtype == "int8" else quantized_weights(real, pixels, axis=0)
    if x.rank == 4:
        builder.conv(pixels, weights, offsets, out=x)
    else:
        shape = (1, 1, x.size // channels, channels)
        mixed = builder.conv(builder.reshape(pixels, shape), weights, offsets, out=x.but(shape=shape))
        builder.reshape(mixed, x.shape, x)
    return _prefixed(graph, x, pixels, builder)


def _weights_for_exact_bias(real: Tensor, offsets: np.ndarray) -> Tensor:
    """A channel has one weight, so any int8 value holds it exactly. Picks the one that rounds the bias least."""
    gains = np.abs(real.values).max(axis=(1, 2, 3))
    biases = np.outer(255 * offsets / gains, _INT8_WEIGHTS)
    stored = _INT8_WEIGHTS[np.abs(biases - np.rint(biases)).round(3).argmin(axis=1)]
    qparams = Quantization(tuple(gains / stored), (0,) * len(gains))
    return Tensor.constant(real.name, qparams.quantize(real.values, "int8"), qparams)


def _prefixed(graph: Graph, x: Tensor, pixels: Tensor, builder: Builder) -> Graph:
    inputs = tuple(pixels if tensor is x else tensor for tensor in graph.inputs)
    graph = graph.but(inputs=inputs, operators=(*builder.operators, *graph.operators))
    return graph.substitute({x: x.but(name=f"{x.name}/normalized")}).with_unique_names()


def _overlap(a: Span, b: Span) -> float:
    return (min(a[1], b[1]) - max(a[0], b[0])) / (max(a[1], b[1]) - min(a[0], b[0]))


def _described(span: Span) -> str:
    names = [name for name, usual in _NAMED_SPANS.items() if _overlap(span, usual) > _SAME_SPAN_OVERLAP]
    return f"{span[0]:.3g} to {span[1]:.3g}" + (f" (as with {names[0]})" if names else "")


def _contradiction(x: Tensor, spec: InputSpec) -> Notice | None:
    assert spec.image
    calibrated = span(x)
    # A quantized range always includes zero, so the stated range is widened to include it too.
    normalization = Normalization.of(spec.image)
    stated = min(normalization.at(0).min(), 0), max(normalization.at(255).max(), 0)
    reduced = (calibrated[0], sum(calibrated) / 2)  # With a reduced range, as for fbgemm, half the levels are spare.
    if max(_overlap(calibrated, stated), _overlap(reduced, stated)) >= _LEAST_OVERLAP:
        return None
    return Notice(
        code="input-range-contradicts-preprocessing",
        message=f"The range of the input {spec.name} contradicts the preprocessing: it was calibrated for values from "
        f"{_described(calibrated)}, but the mean and std give {_described(stated)}.",
        remedy="If the mean and std are right, the model was calibrated on wrong values: build it with --requantize.",
    )


def _unusual_range(x: Tensor, spec: InputSpec) -> Notice | None:
    calibrated = span(x)
    if any(_overlap(calibrated, plain) > _SAME_SPAN_OVERLAP for plain in _PLAIN_SPANS):
        return None
    return Notice(
        code="input-range-unusual",
        message=f"The input {spec.name} was calibrated for values from {_described(calibrated)}. With no mean and std "
        "stated, its bytes are taken to be the pixels, which may be wrong.",
        remedy="Give --mean and --std as they were in training.",
    )
