"""A run of constant scales, shifts and clamps is one affine function, rounded once as in the source.

    QUANTIZE(MUL(RELU6(ADD(DEQUANTIZE(x), 3)), 1/6))  ->   DEPTHWISE_CONV_2D(x, 1x1 weights of 1/6, a bias of 1/2)
    ADD(MUL(CONV_2D(x, weights with qparams), a), b)  ->   CONV_2D(x, the same integers, scales times a, bias plus b)

The first is a hard sigmoid or a quantized batch norm. The second is a batch norm that was trained with fake
quantization and never folded.
"""

from dataclasses import dataclass, replace

import numpy as np

from edgetpu_pipeline.graph import Operator, Quantization, Tensor
from edgetpu_pipeline.graph.kinds import WEIGHTED
from edgetpu_pipeline.graph.layers import Layer, has_weights
from edgetpu_pipeline.graph.qparams import ACTIVATION_SPANS, MAX_WEIGHT, Span
from edgetpu_pipeline.rewrites.arithmetic import AFFINE, Affine, affine
from edgetpu_pipeline.rewrites.axes import as_feature_map, inverse, order_of
from edgetpu_pipeline.rewrites.cleanup.activations import clamp_of
from edgetpu_pipeline.rewrites.cleanup.relayout import relayout
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite
from edgetpu_pipeline.rewrites.qdq.clamps import CLAMPING
from edgetpu_pipeline.rewrites.qdq.operands import quantized_source, rounded_by

_SCALING = (*AFFINE, "DIV", "NEG")
_UNBOUNDED = ACTIVATION_SPANS["NONE"]
_AS_GOOD_AS_ONE = 1e-5  # Training divides by a batch norm's factor, and multiplies by it again.


@dataclass(frozen=True)
class _Line:
    """clip(x * scale + shift, *bounds), with one scale and one shift for each index of the last axis."""

    x: Tensor
    scale: np.ndarray
    shift: np.ndarray
    bounds: Span

    def after(self, inner: "_Line") -> "_Line | None":
        """Both as one, unless the channels would get different bounds."""
        bounds = self.bounds
        if inner.bounds != _UNBOUNDED:
            if np.ptp(self.scale) or np.ptp(self.shift) or not self.scale[0]:
                return None
            low, high = np.clip(np.sort(np.array(inner.bounds) * self.scale[0] + self.shift[0]), *bounds)
            bounds = (float(low), float(high))
        return _Line(inner.x, inner.scale * self.scale, inner.shift * self.scale + self.shift, bounds)


@rewrite(
    "integer-line", "Constant scales and shifts between two quantized tensors are one 8-bit operator.", ["QUANTIZE"]
)
def integer_line(op: Operator, graph: Draft) -> Edit | None:
    last = rounded_by(op, graph, *_SCALING)
    if not (last and (line := _line_ending_in(last, graph)) and quantized_source(line.x, graph)):
        return None
    edit = Edit(last)
    if line.shift.any() or np.ptp(line.scale):
        scales = np.where(line.scale, np.abs(line.scale), 1) / MAX_WEIGHT
        qparams = Quantization.symmetric(scales, 3) if np.ptp(scales) else Quantization.of(scales[0])
        weights = edit.constant(line.scale.reshape(1, 1, 1, -1), quantization=qparams)
        y = edit.conv(edit.shaped(line.x, as_feature_map(line.x.shape)), weights, line.shift, depthwise=True)
    elif last.kind == "MUL" and line.x in last.operands:
        return None  # It is one operator already.
    else:
        y = edit.binary("MUL", line.x, line.scale[0])
    return edit.add(op.with_input(0, edit.shaped(_clamped(y, line.bounds, edit), line.x.shape)))


@rewrite("rescaled-layer", "A constant scale and shift fold into the qparams of the weights before them.", _SCALING)
def rescaled_layer(op: Operator, graph: Draft) -> Edit | None:
    if ((reader := graph.sole_consumer(op.output, *_SCALING)) and _step(reader)) or not op.output.is_float:
        return None
    line = _line_ending_in(op, graph)
    layer = line and graph.private_producer(line.x, *WEIGHTED)
    if not (line and layer and has_weights(layer) and layer.input(1).quantization and layer.activation == "NONE"):
        return None
    edit = Edit(op)
    bias = edit.constant(Layer(layer).bias * line.scale + line.shift)
    y = edit.like(layer.output)
    edit.add(layer.with_input(1, _scaled_weights(layer, line.scale)).with_bias(bias).but(outputs=(y,)))
    return edit.forward(op.output, _clamped(y, line.bounds, edit))


@rewrite("line-before-transpose", "A layer can absorb only what comes straight after it.", [*_SCALING, *CLAMPING])
def line_before_transpose(op: Operator, graph: Draft) -> Edit | None:
    if len(op.computed_inputs) != 1 or op.computed_inputs[0].shape != op.output.shape:
        return None
    transpose = graph.private_producer(op.computed_inputs[0], "TRANSPOSE")
    if not (transpose and (order := order_of(transpose))):
        return None
    edit = Edit(op)
    y = edit.like(op.output, transpose.input(0).shape)
    relayout(op, inverse(order), {transpose.output: transpose.input(0), op.output: y}, edit)
    edit.transpose(y, order, op.output)
    return edit


def _line_ending_in(op: Operator, graph: Draft) -> _Line | None:
    line = _step(op)
    while line and (before := graph.private_producer(line.x)) and (step := _step(before)):
        if (longer := line.after(step)) is None:
            break
        line = longer
    return line


def _step(op: Operator) -> _Line | None:
    if not (op.output.is_float and op.output.rank) or op.activation not in ACTIVATION_SPANS:
        return None
    ones = np.ones(op.output.shape[-1])
    if clamp := clamp_of(op):
        return _Line(clamp[0], ones, 0 * ones, clamp[1])
    found = Affine(op.input(0), -ones, 0 * ones) if op.kind == "NEG" else affine(_as_product(op))
    return _Line(found.x, found.scale * ones, found.shift * ones, ACTIVATION_SPANS[op.activation]) if found else None


def _as_product(op: Operator) -> Operator:
    if op.kind != "DIV" or not op.input(1).is_constant or not op.input(1).values.all():
        return op
    return op.but(kind="MUL").with_input(1, Tensor.constant(op.input(1).name, 1 / op.input(1).values))


def _clamped(x: Tensor, bounds: Span, edit: Edit) -> Tensor:
    for kind, bound in zip(("MAXIMUM", "MINIMUM"), bounds, strict=True):
        if np.isfinite(bound):
            x = edit.binary(kind, x, bound)
    return x


def _scaled_weights(layer: Operator, factors: np.ndarray) -> Tensor:
    """The weights keep their integers if new scales can express the factors. Otherwise they are rounded anew."""
    weights, axis = layer.input(1), layer.channel_axis
    qparams = weights.quantization
    assert qparams
    if np.allclose(factors, 1, rtol=0, atol=_AS_GOOD_AS_ONE):
        return weights
    by_channel = factors.reshape([-1 if each == axis else 1 for each in range(weights.rank)])
    scaled = Tensor.constant(weights.name, (weights.values * by_channel).astype(np.float32))
    scales = np.array(qparams.scales) * np.where(factors, np.abs(factors), 1)
    if np.ptp(scales):
        qparams = Quantization.symmetric(scales, axis)
    else:
        qparams = replace(qparams, scales=(scales[0],), zero_points=qparams.zero_points[:1])
    kept = np.allclose(qparams.dequantize(qparams.quantize(scaled.values, "int8")), scaled.values, rtol=1e-4, atol=0)
    return scaled.but(quantization=qparams) if kept else scaled
