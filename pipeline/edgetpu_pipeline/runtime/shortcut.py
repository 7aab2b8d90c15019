"""Decodes only the candidates of a YOLO head whose 8-bit class logits pass the threshold, in place of the whole tail.

A sigmoid rises, so a threshold on scores is a threshold on the stored logits. The build has checked that this
arithmetic is its tail's, and has recorded where the values lie as `interface.shortcut` in report.json.
"""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import numpy as np

from edgetpu_pipeline.runtime.tensors import real_values


class Shortcut:
    """`tensors` describes the body's outputs."""

    def __init__(self, plan: Mapping[str, Any], tensors: Sequence[Mapping[str, Any]]) -> None:
        self._levels = [_Level(level, plan, tensors) for level in plan["levels"]]
        self._fields = 4 + plan["classes"]
        # One product gives each side's sum of weights, and its sum of weighted distances.
        self._moments = np.array([(1, distance) for distance in plan["distances"]], np.float64)
        # From the distances to the left, top, right and bottom, to the centre's offset and the size.
        self._to_box = np.array([[-0.5, 0, 1, 0], [0, -0.5, 0, 1], [0.5, 0, 1, 0], [0, 0.5, 0, 1]])

    def candidates(self, raw: Sequence[np.ndarray], min_score: float) -> np.ndarray:
        """The tail's rows that have a score of `min_score` or more, in its order: (1, candidates, 4 + classes)."""
        found = [passing for passing in (level.passing(raw, min_score) for level in self._levels) if passing]
        if not found:
            return np.empty((1, 0, self._fields), np.float32)
        scores, weights, cells = found[0] if len(found) == 1 else map(np.concatenate, zip(*found))
        sums = weights.reshape(-1, len(self._moments)).dot(self._moments)
        distances = (sums[:, 1] / sums[:, 0]).reshape(-1, 4)
        rows = np.empty((1, len(scores), self._fields), np.float32)
        rows[0, :, :4] = distances.dot(self._to_box) * cells[:, 4:] + cells[:, :4]
        rows[0, :, 4:] = scores
        return rows


class _Level:
    """One feature map. Each function of an 8-bit value is a table of 256 entries."""

    def __init__(self, level: Mapping[str, Any], plan: Mapping[str, Any], tensors: Sequence[Mapping[str, Any]]) -> None:
        count, self._classes = len(level["rows"]) * len(level["columns"]), plan["classes"]
        self._logits = _Block(level["logits"], count, plan["classes"], tensors)
        self._bins = _Block(level["bins"], count, 4 * len(plan["distances"]), tensors)
        self._scores = (0.5 + 0.5 * np.tanh(self._logits.reals / 2)).astype(np.float32)  # A sigmoid, with no overflow.
        self._weights = np.exp(self._bins.reals - self._bins.reals.max())
        # For each cell, its centre as a box without size, and then the span for each of a box's fields.
        self._cells = np.zeros((count, 8))
        self._cells[:, :2] = np.stack(np.meshgrid(level["columns"], level["rows"]), axis=-1).reshape(-1, 2)
        self._cells[:, 4:] = tuple(level["spans"]) * 2
        self._min_score, self._least = np.nan, None

    def passing(self, raw: Sequence[np.ndarray], min_score: float) -> tuple[np.ndarray, ...] | None:
        """The scores, the bins' weights and the cells of the candidates that pass, if any does."""
        if min_score != self._min_score:
            self._min_score, self._least = min_score, min(self._logits.codes[self._scores >= min_score], default=None)
        if self._least is None:
            return None
        logits = self._logits.view(raw)
        hits = (logits >= self._least).ravel().nonzero()[0]
        if not len(hits):
            return None
        rows = np.bincount(hits // self._classes).nonzero()[0]
        scores = self._scores.take(logits.take(rows, 0))
        return scores, self._weights.take(self._bins.view(raw).take(rows, 0)), self._cells.take(rows, 0)


class _Block:
    """Some rows and channels of one of the body's outputs. `reals[code]` is the real value of a stored one."""

    def __init__(self, at: Mapping[str, int], rows: int, channels: int, tensors: Sequence[Mapping[str, Any]]) -> None:
        tensor = tensors[at["output"]]
        self._output, self._shape = at["output"], (-1, tensor["shape"][-1])
        self._part = (slice(at["row"], at["row"] + rows), slice(at["channel"], at["channel"] + channels))
        self.codes = np.arange(256, dtype=np.uint8).view(tensor["dtype"])  # A negative int8 indexes from the end.
        self.reals = real_values(self.codes, tensor).astype(np.float64)

    def view(self, raw: Sequence[np.ndarray]) -> np.ndarray:
        return raw[self._output].reshape(self._shape)[self._part]
