"""Fits one layer's integer weights and bias, so that on its int8 input it gives what the float layer gives.

1. The weights move to undo the part of the input's error that is predictable from the input.
2. They are rounded so that their own errors cancel.
3. The bias takes out the mean of the error that is left.
"""

from dataclasses import dataclass

import numpy as np

from edgetpu_pipeline.graph.layers import Layer
from edgetpu_pipeline.quantize.blocks import Blocks
from edgetpu_pipeline.quantize.observers import Range
from edgetpu_pipeline.quantize.qparams import Grids, span
from edgetpu_pipeline.quantize.rounding import round_together
from edgetpu_pipeline.quantize.weights import IntegerWeights, weight_scales

_FEWEST_SAMPLES_TO_COMPENSATE = 4
_WEIGHT_WHERE_CLIPPED = 0.02
_RIDGE = 0.25
_TINY = 1e-300


@dataclass(frozen=True)
class Patches:
    """The same patches from the float graph and from the int8 one, in blocks, with each sample's together.

    Values are in steps of the input's grid, which keeps their squares clear of float32's limits.
    """

    exact: np.ndarray
    rounded: np.ndarray
    samples: int


@dataclass(frozen=True)
class _Half:
    """What half of the samples say: how the inputs vary with each other, and with their errors."""

    covariance: np.ndarray
    error_covariance: np.ndarray


def fit_layer(layer: Layer, blocks: Blocks, patches: Patches, grids: Grids) -> IntegerWeights:
    weights, count = blocks.of_matrix(layer.matrix), patches.exact.shape[1]
    halves = _halves(patches, centred=layer.takes_bias)
    moved = weights
    if patches.samples >= _FEWEST_SAMPLES_TO_COMPENSATE:
        moved = weights + _compensation(weights, halves, count)
    matrix = blocks.matrix(moved)
    scales = weight_scales(layer, matrix, grids)
    covariance = _damped(halves[0].covariance + halves[1].covariance, count)
    steps = round_together(blocks.of_matrix(matrix / scales[:, None]), covariance)
    if not layer.takes_bias:
        return IntegerWeights(blocks.matrix(steps), scales, layer.bias)
    step = np.float32(grids[layer.input].scale)
    wanted = blocks.apply(patches.exact, weights) * step + layer.bias
    got = blocks.apply(patches.rounded, steps.astype(np.float32)) * (step * scales) + layer.bias
    shift = _mean_error(wanted, got, span(grids[layer.op.output]), patches.samples)
    return IntegerWeights(blocks.matrix(steps), scales, layer.bias + shift)


def _halves(patches: Patches, centred: bool) -> list[_Half]:
    """`centred` leaves the means to the bias."""
    inputs, errors, count = patches.rounded, patches.exact - patches.rounded, patches.exact.shape[1]
    if centred:
        average = np.full((1, count), 1 / count, np.float32)
        inputs, errors = inputs - average @ inputs, errors - average @ errors
    middle = count // patches.samples * (patches.samples // 2)
    return [
        _Half(inputs[:, part].mT @ inputs[:, part] / count, inputs[:, part].mT @ errors[:, part] / count)
        for part in (slice(middle), slice(middle, None))
    ]


def _compensation(weights: np.ndarray, halves: list[_Half], count: int) -> np.ndarray:
    """A ridge regression on each half of the samples, trusted as far as it holds on the other half."""
    targets = [half.error_covariance @ weights for half in halves]
    changes = [
        np.linalg.solve(_damped(half.covariance, count / 2 / _RIDGE), half.error_covariance).astype(np.float32)
        @ weights
        for half in halves
    ]
    gain = cost = np.zeros(len(weights))
    for change, other, target in zip(changes, halves[::-1], targets[::-1], strict=True):
        gain = gain + (change * target).sum((1, 2), np.float64)
        cost = cost + (change * (other.covariance @ change)).sum((1, 2), np.float64)
    trust = np.clip(gain / np.maximum(cost, _TINY), 0, 1)
    # The mean of the two has half the noise of either, which earns it a trust of 2t / (1 + t).
    return (changes[0] + changes[1]) * (trust / (1 + trust)).astype(np.float32)[:, None, None]


def _damped(covariance: np.ndarray, count: float) -> np.ndarray:
    """Positive definite, with correlations trusted less where there are few patches for each input."""
    damped = covariance.astype(np.float64)
    variances = np.einsum("bii->bi", damped)
    floor = 1e-3 * variances.mean(1, keepdims=True)
    variances += (variances + floor) * (covariance.shape[1] / count + 1e-4) + 1e-3
    return damped


def _mean_error(wanted: np.ndarray, got: np.ndarray, limits: Range, samples: int) -> np.ndarray:
    """Each channel's mean error, shrunk by as much as it is in doubt.

    It is taken before the output is clipped. Otherwise a channel that is mostly out of range on purpose, as a
    detector's scores are, would be dragged along by a difference that no bias can close.
    """
    middle = (wanted + got) / 2
    counts = np.where((middle > limits[0]) & (middle < limits[1]), np.float32(1), np.float32(_WEIGHT_WHERE_CLIPPED))
    totals, sums = (
        values.reshape(samples, -1, wanted.shape[1]).sum(1).astype(np.float64)
        for values in (counts, counts * (wanted - got))
    )
    mean = sums.sum(0) / totals.sum(0)
    doubt = ((sums - mean * totals) ** 2).sum(0) / totals.sum(0) ** 2
    return (mean * np.clip(1 - doubt / np.maximum(mean**2, _TINY), 0, 1)).astype(np.float32)
