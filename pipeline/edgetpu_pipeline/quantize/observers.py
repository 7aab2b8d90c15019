"""Calibration: runs samples through the float graph, with an observer that keeps statistics of each activation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from edgetpu_pipeline.data.parallel import Arrays, map_runs
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.kernels import activations
from edgetpu_pipeline.support import progress

Range = tuple[float, float]

_BATCHES = 16
_SAMPLES_WITH_ROWS = 80
_VALUES_KEPT = 32_768
_VECTOR_WIDTH = 512


@dataclass(frozen=True)
class ActivationStatistics:
    """The statistics of one activation, per channel. `lows` and `highs` have a row for each batch of samples.

    `rows` are whole vectors of channels from random positions, of which a sample has `positions`. `extremes` has
    each sample's lowest and highest value as calibrated, and is not rescaled with the rest.
    """

    lows: np.ndarray
    highs: np.ndarray
    rows: np.ndarray
    positions: int
    extremes: np.ndarray

    @property
    def samples(self) -> int:
        return len(self.extremes)

    @cached_property
    def range(self) -> Range:
        return float(self.lows.min()), float(self.highs.max())

    @property
    def varies(self) -> bool:
        return bool((self.lows.min(0) < self.highs.max(0)).any())

    @property
    def batch_size(self) -> float:
        """How many values of each channel a batch holds."""
        return self.positions * self.samples / len(self.lows)

    @cached_property
    def rounded_share(self) -> float:
        """The share of the values that suffer rounding. Zero is always exact."""
        return max(int(np.count_nonzero(self.rows != 0)), 1) / self.rows.size

    @property
    def is_regular(self) -> np.ndarray:
        """Whether each channel was active in most batches. The peaks of one that seldom fires predict nothing."""
        return ((self.lows != 0) | (self.highs != 0)).mean(0) >= 0.75

    @property
    def clipping_cost(self) -> float:
        """How much worse an error from clipping is than one of the same size from rounding.

        A peak in a large map is an edge or a highlight, which later layers mostly ignore. In a small map it stands for
        a whole object, and it survives the pooling that averages the rounding errors away.
        """
        return float(np.clip((1000 / self.positions) ** 0.75, 0.2, 16))

    def clipped(self, low: ArrayLike, high: ArrayLike) -> "ActivationStatistics":
        lows, highs, rows = (np.clip(values, low, high) for values in (self.lows, self.highs, self.rows))
        return replace(self, lows=lows, highs=highs, rows=rows)

    def shifted(self, offsets: np.ndarray) -> "ActivationStatistics":
        return replace(self, lows=self.lows + offsets, highs=self.highs + offsets, rows=self.rows + offsets)

    def scaled(self, factors: np.ndarray) -> "ActivationStatistics":
        return replace(self, lows=self.lows * factors, highs=self.highs * factors, rows=self.rows * factors)


Observations = dict[Tensor, ActivationStatistics]


def check_constants(graph: Graph) -> None:
    """Rejects NaN weights. Calibration could miss them, since a ReLU turns NaN into 0."""
    for op in graph.operators:
        if any(tensor.is_constant and tensor.is_float and np.isnan(tensor.values.sum()) for tensor in op.operands):
            raise InputError(
                f"{op.label} in the layer {op.origin} has weights that are NaN.",
                "Training has diverged, or the file is damaged. Export an earlier checkpoint.",
            )


def calibrate(graph: Graph, feeds: Sequence[Arrays]) -> Observations:
    tensors = [tensor for tensor in activations(graph) if tensor.size]
    observers = [_Observer(tensor, graph.producer(tensor), min(len(feeds), _SAMPLES_WITH_ROWS)) for tensor in tensors]
    computed = tuple(tensor for tensor in tensors if tensor not in graph.inputs)

    def summarize(index: int, feed: Arrays, outputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        values = dict(zip((*graph.inputs, *computed), (*feed, *outputs), strict=False))
        lows, highs = zip(*(observer.observe(index, values[observer.tensor]) for observer in observers), strict=True)
        return np.concatenate(lows), np.concatenate(highs)

    if not observers:
        return {}
    ends = np.cumsum([observer.channels for observer in observers])
    lows, highs = (np.full((min(_BATCHES, len(feeds)), ends[-1]), start, np.float32) for start in (np.inf, -np.inf))
    starts, extremes = np.array([0, *ends[:-1]]), np.empty((len(observers), len(feeds), 2), np.float32)
    summaries = map_runs(graph.but(outputs=computed or graph.outputs), feeds, summarize)
    for index, (low, high) in enumerate(progress.track(summaries, "Calibrating", len(feeds))):
        if not (finite := np.isfinite(low) & np.isfinite(high)).all():
            raise _not_finite(graph, tensors[np.searchsorted(ends, finite.argmin(), side="right")])
        extremes[:, index] = np.transpose([np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts)])
        batch = index % len(lows)
        lows[batch], highs[batch] = np.minimum(lows[batch], low), np.maximum(highs[batch], high)
    columns = zip(observers, np.split(lows, ends, 1), np.split(highs, ends, 1), extremes, strict=False)
    return {
        observer.tensor: ActivationStatistics(
            low, high, observer.rows.reshape(-1, observer.channels), observer.positions, by_sample
        )
        for observer, low, high, by_sample in columns
    }


class _Observer:
    """Collects the statistics of one tensor. Each sample writes rows of its own, so threads can share it."""

    def __init__(self, tensor: Tensor, producer: Operator | None, samples: int) -> None:
        self.tensor = tensor
        # After a ReLU the range starts at zero whatever is seen, so a sparse sample of the minima is enough.
        self._stride_for_lows = 16 if producer and producer.activation in ("RELU", "RELU6") else 1
        self.channels = tensor.shape[-1] if tensor.shape else 1
        self.positions = tensor.size // self.channels
        count = min(math.ceil(_VALUES_KEPT / self.channels / samples), self.positions)
        self.rows = np.empty((samples, count, self.channels), np.float32)
        self._picks = np.random.default_rng(0).integers(self.positions, size=(samples, count))
        # NumPy reduces narrow rows slowly, so several positions are laid side by side first.
        self._lanes = next(n for n in range(_VECTOR_WIDTH // self.channels + 1, 0, -1) if self.positions % n == 0)

    def observe(self, index: int, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Records one sample, and returns the minimum and maximum of each channel."""
        if index < len(self.rows):
            self.rows[index] = values.reshape(-1, self.channels)[self._picks[index]]
        wide = values.reshape(-1, self._lanes * self.channels)
        low, high = np.minimum.reduce(wide[:: self._stride_for_lows]), np.maximum.reduce(wide)
        if self._lanes == 1:
            return low, high
        return np.minimum.reduce(low.reshape(self._lanes, -1)), np.maximum.reduce(high.reshape(self._lanes, -1))


def _not_finite(graph: Graph, tensor: Tensor) -> InputError:
    op = graph.producer(tensor)
    place = f"{op.label} in the layer {op.origin or tensor.name}" if op else f"The input {tensor.name}"
    return InputError(
        f"{place} gives NaN or infinity on a calibration sample, and no 8-bit range can hold that.",
        "Check the samples, the mean and std, and the model's weights.",
    )
