"""Makes a quantized model take an image's raw RGB pixels, where it took normalized values on a grid of its own.

before:  x (normalized) -> ...
after:   pixels -> QUANTIZE -> x -> ...          for one whole-numbered mean and one std
         pixels -> CONV_2D 1x1 -> x -> ...       for any others, and for BGR
"""

from collections.abc import Sequence

import numpy as np

from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.graph import Builder, Graph, Quantization, Tensor
from edgetpu_pipeline.graph.qparams import Span, is_8_bit, quantized_weights, span
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.preprocessing import Preprocessing
from edgetpu_pipeline.records.rewrites import AppliedRewrite
from edgetpu_pipeline.rewrites.engine import Rewritten
from edgetpu_pipeline.rewrites.repairs.io_types import with_input_type

# A grid of 1/128 around 128 is the usual one for a mean and std of 127.5, and is one step off at white.
_CLOSE_ENOUGH_STEPS = 1.01
_ROUNDING_STEPS = 0.501
_WEIGHT_STEPS = np.arange(127, 63, -1)
_LEAST_OVERLAP = 0.7
_PLAIN_SPANS = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0), (-128.0, 127.0))
_NAMED_SPANS = {"ImageNet's mean and std": (-2.118, 2.64), "Caffe's means": (-123.68, 151.06)}
_SAME_SPAN_OVERLAP = 0.95


def take_pixels(graph: Graph, inputs: Sequence[InputSpec], *, exactly: bool = False) -> Rewritten:
    """`exactly` spends a convolution on giving each level of a pixel the very step that the source rounds it to."""
    changed, notices = [], input_range_notices(graph, inputs)
    for position, spec in enumerate(inputs):
        x = graph.inputs[position]
        if not (spec.image and is_8_bit(x)):
            continue
        if _holds_pixels(x, spec.image, _ROUNDING_STEPS if exactly else _CLOSE_ENOUGH_STEPS):
            continue
        if exactly:  # Only int8 weights have a scale for each channel.
            graph = with_input_type(graph, x, "int8")
        normalize = _with_rescaling if _is_plain(spec.image) and not exactly else _with_normalization
        graph = normalize(graph, graph.inputs[position], spec.image)
        changed.append(spec.name)
    reason = "The model takes raw RGB pixels, and normalizes them itself."
    applied = (AppliedRewrite(name="pixel-input", reason=reason, layers=tuple(changed)),) if changed else ()
    return Rewritten(graph, applied, notices=notices)


def input_range_notices(graph: Graph, inputs: Sequence[InputSpec]) -> tuple[Notice, ...]:
    images = ((x, spec) for x, spec in zip(graph.inputs, inputs, strict=True) if spec.image and is_8_bit(x))
    return tuple(filter(None, (_contradiction(x, s) if s.declared else _unusual_range(x, s) for x, s in images)))


def with_unit_input(graph: Graph) -> Graph:
    """For a model that takes pixels: the same bytes, under a scale that calls them 0 to 1."""
    (x,) = graph.inputs
    assert x.quantization
    unit = Quantization.of(1 / 255, np.iinfo(x.dtype).min)
    if x.quantization.zero_point == unit.zero_point and np.isclose(x.quantization.scale, unit.scale, rtol=1e-6, atol=0):
        return graph
    black, white = span(x)
    channels = x.shape[-1]
    return _with_mixer(graph, x, unit, np.eye(channels) * (white - black), np.full(channels, black))


def _normalized(pixel: int, image: Preprocessing) -> np.ndarray:
    """What the source sees of a grey pixel, by channel."""
    return np.broadcast_to((pixel - np.array(image.mean)) / np.array(image.std), image.channels)


def _holds_pixels(x: Tensor, image: Preprocessing, most_steps: float) -> bool:
    assert x.quantization
    black, white = span(x)
    error = max(np.abs(_normalized(0, image) - black).max(), np.abs(_normalized(255, image) - white).max())
    return not image.bgr and error <= most_steps * x.quantization.scale


def _is_plain(image: Preprocessing) -> bool:
    return not image.bgr and len(set(image.mean)) == len(set(image.std)) == 1 and image.mean[0] in range(256)


def _with_rescaling(graph: Graph, x: Tensor, image: Preprocessing) -> Graph:
    pixels = x.but(quantization=Quantization.of(1 / image.std[0], np.iinfo(x.dtype).min + int(image.mean[0])))
    builder = Builder(x.name)
    builder.unary("QUANTIZE", pixels, x)
    return _prefixed(graph, x, pixels, builder)


def _with_normalization(graph: Graph, x: Tensor, image: Preprocessing) -> Graph:
    gains = np.diag(_normalized(255, image) - _normalized(0, image))
    unit = Quantization.of(1 / 255, np.iinfo(x.dtype).min)
    return _with_mixer(graph, x, unit, gains[:, ::-1] if image.bgr else gains, _normalized(0, image))


def _with_mixer(graph: Graph, x: Tensor, grid: Quantization, matrix: np.ndarray, offsets: np.ndarray) -> Graph:
    """A new input on `grid`, from which `x` is `matrix` times each pixel, plus `offsets`."""
    pixels, channels = x.but(quantization=grid), len(offsets)
    builder = Builder(x.name)
    real = builder.constant(matrix.reshape(channels, 1, 1, channels))
    weights = _suiting_the_offsets(real, offsets) if x.dtype == "int8" else quantized_weights(real, pixels, axis=0)
    if x.rank == 4:
        builder.conv(pixels, weights, offsets, out=x)
    else:
        shape = (1, 1, x.size // channels, channels)
        mixed = builder.conv(builder.reshape(pixels, shape), weights, offsets, out=x.but(shape=shape))
        builder.reshape(mixed, x.shape, x)
    return _prefixed(graph, x, pixels, builder)


def _suiting_the_offsets(real: Tensor, offsets: np.ndarray) -> Tensor:
    """A channel's one gain is exact in any number of steps. Take the number at which its bias is nearest to whole."""
    gains = np.abs(real.values).max(axis=(1, 2, 3))
    biases = np.outer(255 * offsets / gains, _WEIGHT_STEPS)
    steps = _WEIGHT_STEPS[np.abs(biases - np.rint(biases)).round(3).argmin(axis=1)]
    grid = Quantization(tuple(gains / steps), (0,) * len(gains))
    return Tensor.constant(real.name, grid.quantize(real.values, "int8"), grid)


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
    # A grid always holds zero, so that much is no contradiction.
    stated = min(_normalized(0, spec.image).min(), 0), max(_normalized(255, spec.image).max(), 0)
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
