"""Finds out whether `runtime/shortcut.py` computes what a tail computes, and where the body keeps the values for it.

Exporters write one head in many ways, so the tail is probed and not matched. The plan that results is then verified:

- The tail may hold only operators that move values or are smooth, so no clamp or comparison waits for a rare value.
- Both must agree on every field of every candidate, for random inputs that cover all 8-bit values. Such functions,
  if they differ at all, do so almost everywhere.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.records.interface import TensorInfo
from edgetpu_pipeline.records.shortcut import BlockStart, HeadLevel, ShortcutPlan
from edgetpu_pipeline.runtime.shortcut import Shortcut

_MOVING = {
    "RESHAPE",
    "SQUEEZE",
    "EXPAND_DIMS",
    "TRANSPOSE",
    "CONCATENATION",
    "SLICE",
    "STRIDED_SLICE",
    "SPLIT",
    "SPLIT_V",
}
_SMOOTH = {"DEQUANTIZE", "ADD", "SUB", "MUL", "DIV", "SUM", "SOFTMAX", "LOGISTIC", "CONV_2D", "FULLY_CONNECTED"}
_MAX_LEVELS = 8
_MAX_SCALE = 2.0  # With a larger one, the exponential of 255 steps may not fit in float64.
_EQUATIONS = 256
_SPREADS = (256, 256, 64, 16)  # How many 8-bit values each round of the verification draws from.
_BOX_TOLERANCE = 0.01  # In pixels of the input. Rounding in float32 comes to a tenth of that.
_SCORE_TOLERANCE = 1e-6


def verified_shortcut(tail: Graph, decoder: BoxDecoder, tensors: Sequence[TensorInfo]) -> ShortcutPlan | None:
    """`tensors` are the body's outputs. None means that the tail has to run."""
    if not may_have_shortcut(tail, decoder):
        return None
    probe = _TailProbe(tail, decoder)
    plan = _plan(probe, decoder.classes)
    return plan if plan and _agrees(plan, probe, decoder, tensors) else None


def may_have_shortcut(tail: Graph, decoder: BoxDecoder) -> bool:
    output = tail.outputs[0]
    return (
        decoder.layout == "yolov8"
        and (len(tail.outputs), output.rank, output.dtype) == (1, 3, "float32")
        and output.shape[1 if decoder.fields_first else 2] == 4 + decoder.classes
        and all(
            x.dtype in ("int8", "uint8") and x.quantization and x.quantization.scale < _MAX_SCALE for x in tail.inputs
        )
        and all(op.kind in _MOVING | _SMOOTH and op.activation == "NONE" for op in tail.operators)
    )


class _TailProbe:
    """Runs the tail on one flat array of steps from -128 to 127, which stands for all of its inputs in order."""

    def __init__(self, tail: Graph, decoder: BoxDecoder) -> None:
        self._inputs, self._run, self._fields_first = tail.inputs, Interpreter(tail), decoder.fields_first
        self._starts = np.cumsum([0, *(x.size for x in tail.inputs)]).tolist()
        self.size = self._starts[-1]
        # Near each input's zero, no sigmoid or softmax is so flat that it would hide a change.
        zeros = [x.quantization.zero_point - 128 * (x.dtype == "uint8") for x in tail.inputs if x.quantization]
        self.level = np.repeat(np.clip(zeros, -128, 119), [x.size for x in tail.inputs]).astype(np.int8)
        self._raised = self.level + np.random.default_rng(0).integers(1, 9, self.size, np.int8)
        self.at_level = self.rows(self.level)

    def feed(self, steps: np.ndarray) -> list[np.ndarray]:
        parts = zip(self._inputs, np.split(steps, self._starts[1:-1]), strict=True)
        return [(part.view(np.uint8) ^ 0x80 if x.dtype == "uint8" else part).reshape(x.shape) for x, part in parts]

    def rows(self, steps: np.ndarray) -> np.ndarray:
        (output,) = self._run(self.feed(steps))
        return output[0].T if self._fields_first else output[0]

    def random(self, spread: int, seed: int) -> np.ndarray:
        lowest = np.clip(self.level.astype(np.int16) - spread // 2, -128, 128 - spread)
        return (lowest + np.random.default_rng(seed).integers(0, spread, self.size, np.int16)).astype(np.int8)

    def real_rows(self, steps: np.ndarray, position: int) -> np.ndarray:
        tensor = self._inputs[position]
        return tensor.real(self.feed(steps)[position]).reshape(-1, tensor.shape[-1]).astype(np.float64)

    def holds(self, start: BlockStart, rows: int, channels: int) -> bool:
        tensor = self._inputs[start.output]
        return start.channel + channels <= tensor.shape[-1] and (start.row + rows) * tensor.shape[-1] <= tensor.size

    def first_source(self, candidate: int, field: int) -> BlockStart:
        """The first input value that this field depends on, by bisection."""

        def has_effect(last: int) -> bool:
            steps = np.concatenate([self._raised[: last + 1], self.level[last + 1 :]])
            return self.rows(steps)[candidate, field] != self.at_level[candidate, field]

        place = bisect_left(range(self.size - 1), True, key=has_effect)
        output = bisect_left(self._starts, place + 1) - 1
        row, channel = divmod(place - self._starts[output], self._inputs[output].shape[-1])
        return BlockStart(output=output, row=row, channel=channel)


def _plan(probe: _TailProbe, classes: int) -> ShortcutPlan | None:
    """With equal bins, each box lies on its cell's centre, and has the size of all others of its level."""
    boxes = probe.at_level[:, :4].astype(np.float64)
    bins = probe.first_source(0, 3).channel - probe.first_source(0, 2).channel  # The top's follow the left's.
    edges = [0, *(np.flatnonzero(~np.isclose(boxes[1:, 2], boxes[:-1, 2], rtol=1e-3)) + 1).tolist(), len(boxes)]
    if bins < 2 or len(edges) > _MAX_LEVELS + 1 or not np.isfinite(boxes).all() or boxes[:, 2:].min() <= 0:
        return None
    levels = []
    for start, stop in pairwise(edges):
        level, sources = (
            boxes[start:stop],
            {"bins": probe.first_source(start, 2), "logits": probe.first_source(start, 4)},
        )
        if not (
            probe.holds(sources["bins"], len(level), 4 * bins) and probe.holds(sources["logits"], len(level), classes)
        ):
            return None
        width = int(np.isclose(level[:, 1], level[0, 1], rtol=1e-4).sum())
        if len(level) % width:
            return None
        centres = {"columns": level[:width, 0].tolist(), "rows": level[::width, 1].tolist()}
        levels.append(HeadLevel(**centres, spans=tuple(level[:, 2:].mean(axis=0)), **sources))
    return ShortcutPlan(distances=_distances(probe, levels[0], bins), classes=classes, levels=tuple(levels))


def _distances(probe: _TailProbe, level: HeadLevel, bins: int) -> tuple[float, ...]:
    """A box's width is linear in the softmax of its left and right bins, so least squares finds their distances."""
    count, at, chances, widths = len(level.rows) * len(level.columns), level.bins, [], []
    for seed in range(-(-_EQUATIONS // count)):
        steps = probe.random(256, seed)
        logits = probe.real_rows(steps, at.output)[at.row : at.row + count, at.channel : at.channel + 4 * bins]
        powers = np.exp(logits - logits.max()).reshape(count, 4, bins)[:, ::2]
        chances.append((powers / powers.sum(axis=2, keepdims=True)).sum(axis=1))
        widths.append(probe.rows(steps)[:count, 2] / level.spans[0])
    equations = np.nan_to_num(np.concatenate(chances)), np.nan_to_num(np.concatenate(widths))
    return tuple(np.linalg.lstsq(*equations)[0].tolist())


def _agrees(plan: ShortcutPlan, probe: _TailProbe, decoder: BoxDecoder, tensors: Sequence[TensorInfo]) -> bool:
    shortcut = Shortcut(plan.model_dump(), [tensor.model_dump() for tensor in tensors])
    pixels = np.array([decoder.width, decoder.height] * 2) if decoder.units == "normalized" else np.ones(4)
    tolerances = np.concatenate([_BOX_TOLERANCE / pixels, np.full(plan.classes, _SCORE_TOLERANCE)])
    for seed, spread in enumerate(_SPREADS, start=_EQUATIONS):  # Not the seeds that the plan was fitted with.
        steps = probe.random(spread, seed)
        wanted, (given,) = probe.rows(steps), shortcut.candidates(probe.feed(steps), min_score=0)
        if given.shape != wanted.shape or not (np.abs(given - wanted) <= tolerances).all():
            return False
    return True
