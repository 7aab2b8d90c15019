"""Ends a YOLO's body in the two tensors that Frigate decodes: box bins (1, N, 64) and class logits (1, N, C).

    before:  body -> six feature maps -> tail
    after:   body -> RESHAPE, CONCATENATION -> bins, logits -> slices, RESHAPE -> tail

N runs over the strides 8, 16 and 32, row by row.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgetpu_pipeline.edgetpu.target.checks.layout import is_large_and_flat
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Builder, Graph, Quantization, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.graph.qparams import qparams_covering, quantized_weights, retyped, same_qparams, span
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.rewrites.region import averages_bins
from edgetpu_pipeline.rewrites.tail.split import Split
from edgetpu_pipeline.rewrites.versions import set_versions

STRIDES = (8, 16, 32)
BINS_PER_SIDE = 16
BINS = 4 * BINS_PER_SIDE
# Scores from 0.03 % to 99.8 %. Frigate subtracts the zero point in int8, so a negative one would wrap high scores.
LOGIT_QPARAMS = Quantization.of(0.056, 16)
_ABSENT_LOGIT = -8.0


def has_standard_head(source: Graph, boxes: BoxDecoder) -> bool:
    """Whether a model gives boxes and classes alone, from 16 bins a side at the strides that Frigate assumes."""
    if len(source.outputs) > 1 or boxes.layout not in ("yolov8", "nms_free") or boxes.height % 32 or boxes.width % 32:
        return False
    fields = source.outputs[0].shape[1 if boxes.fields_first else 2]
    cells = sum(height * width for height, width in _levels(boxes))
    binned = sum(op.computed_inputs[0].size for op in source.operators if averages_bins(op, source))
    return binned == BINS * cells and fields == (4 + boxes.classes if boxes.layout == "yolov8" else 6)


def flatten_head(split: Split, boxes: BoxDecoder) -> Split:
    if split.tail is None:
        raise _unusual_head(split.body)
    body, tail = _with_bins_apart(split.body, split.tail)
    is_bins = [_holds_bins(tail, position) for position in range(len(tail.inputs))]
    bins_at, logits_at = (_by_level(body, boxes, [flag == wanted for flag in is_bins]) for wanted in (True, False))
    joining, splitting = Builder("head"), Builder("head")
    bins = _joined(joining, [body.outputs[at] for at in bins_at], "box_bins")
    logits = _joined_logits(joining, [body.outputs[at] for at in logits_at])
    inputs = Tensor(bins.name, bins.shape), Tensor(logits.name, logits.shape)
    for flat, positions in zip(inputs, (bins_at, logits_at), strict=True):
        _split_levels(splitting, flat, [tail.inputs[at] for at in positions])
    body = body.but(outputs=(bins, logits), operators=(*body.operators, *joining.operators))
    tail = tail.but(inputs=inputs, operators=(*splitting.operators, *tail.operators))
    return replace(split, body=body.with_unique_names(), tail=tail.with_unique_names())


def with_safe_logits(body: Graph) -> Graph:
    """Not every quantizer keeps the qparams that `flatten_head` asked for."""
    bins, logits = body.outputs
    if logits.quantization and logits.quantization.zero_point >= 0:
        return body
    builder = Builder("head")
    safe = builder.unary("QUANTIZE", logits, logits.but(quantization=LOGIT_QPARAMS))
    return set_versions(
        body.but(outputs=(bins, safe), operators=(*body.operators, *builder.operators))
    ).with_unique_names()


def with_large_join_last(body: Graph) -> tuple[Graph, int]:
    """If the join of the levels is too large to map, it becomes an inline tail. Also gives its number of operators.

    Legalization has tried to make the join map, so it is written anew, as plain copies that are quick on the host.
    """
    if not any(map(is_large_and_flat, body.outputs)):
        return body, 0
    scaling, joining = Builder("head"), Builder("head")
    for output in body.outputs:
        rows = []
        for level in _maps_behind(output, body):
            if level.dtype != output.dtype or not same_qparams(level, output):
                level = scaling.unary("QUANTIZE", level, output.but(name=scaling.name("shared"), shape=level.shape))
            rows.append(joining.reshape(level, (1, level.size // output.shape[2], output.shape[2])))
        joining.concat(rows, 1, output)
    layers = [op for op in body.operators if not set(op.outputs) & set(body.outputs)]
    whole = body.but(operators=(*layers, *scaling.operators, *joining.operators))
    return set_versions(whole.pruned().with_unique_names()), len(joining.operators)


def _maps_behind(tensor: Tensor, body: Graph) -> list[Tensor]:
    """The feature maps that were flattened and joined into a tensor, in order."""
    op = body.producer(tensor)
    if op is None or op.kind not in ("RESHAPE", "CONCATENATION", "QUANTIZE") or math.prod(tensor.shape[:-2]) > 1:
        return [tensor]
    return [level for part in op.computed_inputs for level in _maps_behind(part, body)]


def _levels(boxes: BoxDecoder) -> list[tuple[int, int]]:
    return [(boxes.height // stride, boxes.width // stride) for stride in STRIDES]


def _with_bins_apart(body: Graph, tail: Graph) -> tuple[Graph, Graph]:
    """Some heads give a level's bins and logits from one convolution, in that order."""
    if len(body.outputs) != len(STRIDES) or any(y.rank != 4 or y.shape[3] <= BINS for y in body.outputs):
        return body, tail
    slicing, joining = Builder("head"), Builder("head")
    outputs, inputs = [], []
    for given, taken in zip(body.outputs, tail.inputs, strict=True):
        outputs += [slicing.slice(given, 3, 0, BINS), slicing.slice(given, 3, BINS, given.shape[3])]
        inputs += [Tensor(part.name, part.shape) for part in outputs[-2:]]
        joining.concat(inputs[-2:], 3, taken)
    return (
        body.but(outputs=tuple(outputs), operators=(*body.operators, *slicing.operators)),
        tail.but(inputs=tuple(inputs), operators=(*joining.operators, *tail.operators)),
    )


def _holds_bins(tail: Graph, position: int) -> bool:
    """With 64 classes, shapes do not tell. But bins go through a softmax, which ignores a shift of them all."""
    if tail.inputs[position].shape[-1] != BINS or sum(x.shape[-1] == BINS for x in tail.inputs) <= len(STRIDES):
        return tail.inputs[position].shape[-1] == BINS
    run = Interpreter(tail)
    feed = [np.zeros(x.shape, np.float32) for x in tail.inputs]
    before = run(feed)
    feed[position] += 1
    return np.allclose(before[0], run(feed)[0], atol=1e-3)


def _by_level(body: Graph, boxes: BoxDecoder, chosen: Sequence[bool]) -> list[int]:
    """The positions of the chosen outputs, finest first."""
    positions = sorted(np.flatnonzero(chosen).tolist(), key=lambda at: -body.outputs[at].size)
    if [body.outputs[at].shape[1:-1] for at in positions] != _levels(boxes):
        raise _unusual_head(body)
    return positions


def _joined(builder: Builder, levels: Sequence[Tensor], name: str, qparams: Quantization | None = None) -> Tensor:
    """In a float graph `qparams` is a range for the quantizer to keep. In a quantized one the default is the widest."""
    like = levels[0].but(quantization=qparams)
    if levels[0].is_quantized and qparams is None:
        lows, highs = zip(*map(span, levels), strict=True)
        shared = levels[0].quantization if all(same_qparams(level, levels[0]) for level in levels) else None
        like = like.but(quantization=shared or qparams_covering(levels[0], min(lows), max(highs)))
    rows = []
    for level in levels:
        if level.is_quantized and not same_qparams(level, like):
            level = builder.unary("QUANTIZE", level, like.but(name=builder.name("shared"), shape=level.shape))
        rows.append(builder.reshape(level, (1, level.size // level.shape[3], level.shape[3])))
    shape = (1, sum(row.shape[1] for row in rows), rows[0].shape[2])
    return builder.concat(rows, 1, like.but(name=name, shape=shape))


def _joined_logits(builder: Builder, levels: Sequence[Tensor]) -> Tensor:
    qparams = LOGIT_QPARAMS
    if levels[0].dtype == "uint8":
        qparams = retyped(levels[0].but(dtype="int8", quantization=qparams), "uint8").quantization or qparams
    if levels[0].shape[3] == 1:
        levels = [_with_absent_class(builder, level) for level in levels]
    return _joined(builder, levels, "class_logits", qparams)


def _with_absent_class(builder: Builder, level: Tensor) -> Tensor:
    """Frigate ignores a tensor with one column, so a lone class gets a companion that never scores."""
    weights, qparams = builder.constant(np.reshape([1, 0], (2, 1, 1, 1))), None
    if level.is_quantized:
        low, high = span(level)
        weights = quantized_weights(weights, level, None)
        qparams = qparams_covering(level, min(low, _ABSENT_LOGIT), high)
    both = Tensor(builder.name("classes"), (*level.shape[:3], 2), level.dtype, qparams)
    return builder.conv(level, weights, [0, _ABSENT_LOGIT], out=both)


def _split_levels(builder: Builder, flat: Tensor, levels: Sequence[Tensor]) -> None:
    if flat.shape[2] > (channels := levels[0].shape[3]):
        flat = builder.slice(flat, 2, 0, channels)
    start = 0
    for level in levels:
        stop = start + level.size // channels
        builder.reshape(builder.slice(flat, 1, start, stop), level.shape, level)
        start = stop


def _unusual_head(body: Graph) -> InputError:
    shapes = ", ".join(str(tensor.shape) for tensor in body.outputs)
    return InputError(
        f"Frigate needs box bins and class logits at strides 8, 16 and 32, but this head ends in {shapes}.",
        "Export the model with a standard head, or leave out --for and decode it with its tail.",
    )
