"""Fits one layer's integer weights and bias, so that on its int8 input it gives what the float layer gives."""

import math
from dataclasses import dataclass

import numpy as np

from edgetpu_pipeline.quantize.grids import Grids, span
from edgetpu_pipeline.quantize.layers import Layer
from edgetpu_pipeline.quantize.rounding import round_together
from edgetpu_pipeline.quantize.weights import IntegerWeights, nearest_weights, weight_scales

WIDEST_BLOCK = 300
DAMPING = 1.0
RIDGE = 1.0
FLOOR = 1e-3
REGRESS = True
ROUND = True
MASK = True


@dataclass(frozen=True)
class Patches:
    """The same patches from the float graph and the int8 one: (samples, positions, taps, channels), as real values."""

    exact: np.ndarray
    rounded: np.ndarray


class _Blocks:
    """Splits a layer into small independent problems: a few input channels each, with all their taps."""

    def __init__(self, layer: Layer, taps: int) -> None:
        self._layer, self._taps = layer, taps
        most = 1 if layer.is_depthwise else max(WIDEST_BLOCK // taps, 1)
        self._count = math.ceil(layer.depth / most)
        self._width = math.ceil(layer.depth / self._count)

    def of_patches(self, patches: np.ndarray) -> np.ndarray:
        """(blocks, patches, inputs)"""
        split = self._padded(patches.reshape(-1, self._taps, self._layer.depth)).transpose(2, 0, 1, 3)
        return np.ascontiguousarray(split).reshape(self._count, -1, self._taps * self._width)

    def of_matrix(self, matrix: np.ndarray) -> np.ndarray:
        """(blocks, inputs, outputs)"""
        if self._layer.is_depthwise:
            return np.ascontiguousarray(matrix.reshape(self._count, -1, self._taps).transpose(0, 2, 1))
        return np.ascontiguousarray(self.of_patches(matrix).transpose(0, 2, 1))

    def matrix(self, blocks: np.ndarray) -> np.ndarray:
        if self._layer.is_depthwise:
            return blocks.transpose(0, 2, 1).reshape(-1, self._taps)
        joined = blocks.reshape(self._count, self._taps, self._width, -1).transpose(3, 1, 0, 2)
        return joined.reshape(len(joined), self._taps, -1)[..., : self._layer.depth].reshape(len(joined), -1)

    def apply(self, patches: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(patches, output channels), from both in blocks."""
        if self._layer.is_depthwise:
            return (patches @ weights).transpose(1, 0, 2).reshape(patches.shape[1], -1)
        return sum((block @ part for block, part in zip(patches[1:], weights[1:], strict=True)), patches[0] @ weights[0])

    def _padded(self, values: np.ndarray) -> np.ndarray:
        if missing := self._count * self._width - self._layer.depth:
            values = np.pad(values, ((0, 0), (0, 0), (0, missing)))
        return values.reshape(len(values), self._taps, self._count, self._width)


def fit_layer(layer: Layer, patches: Patches, grids: Grids) -> IntegerWeights:
    samples, _, taps, _ = patches.exact.shape
    blocks = _Blocks(layer, taps)
    unit = np.float32(grids[layer.input].scale)  # Working in steps keeps squares clear of float32's limits.
    exact, rounded = blocks.of_patches(patches.exact) / unit, blocks.of_patches(patches.rounded) / unit
    weights = blocks.of_matrix(layer.matrix)
    wanted = blocks.apply(exact, weights) * unit + layer.bias
    centred = rounded - rounded.mean(1, keepdims=True) if layer.takes_bias else rounded
    halves = np.split(centred, [samples // 2 * patches.exact.shape[1]], axis=1)
    grams = [half.transpose(0, 2, 1) @ half for half in halves]
    count = centred.shape[1]
    if REGRESS and samples >= 4:
        lost = (exact - rounded) @ weights
        lost -= lost.mean(1, keepdims=True)
        losts = np.split(lost, [halves[0].shape[1]], axis=1)
        crosses = [half.transpose(0, 2, 1) @ part for half, part in zip(halves, losts, strict=True)]
        changes = [np.linalg.solve(_damped(gram, count / 2, RIDGE), cross).astype(np.float32) for gram, cross in zip(grams, crosses, strict=True)]
        gain = sum((change * cross).sum((1, 2), dtype=np.float64) for change, cross in zip(changes, crosses[::-1], strict=True))
        cost = sum((change * (gram @ change)).sum((1, 2), dtype=np.float64) for change, gram in zip(changes, grams[::-1], strict=True))
        trust = np.clip(gain / np.maximum(cost, 1e-300), 0, 1)
        trust = 2 * trust / (1 + trust)
        weights = weights + (changes[0] + changes[1]) * (trust / 2).astype(np.float32)[:, None, None]
    matrix = blocks.matrix(weights)
    scales = weight_scales(layer, matrix, grids)
    if ROUND:
        steps = blocks.matrix(round_together(blocks.of_matrix(matrix / scales[:, None]), _damped(sum(grams), count, DAMPING)))
    else:
        steps = np.rint(matrix / scales[:, None]).astype(np.int8)
    if not layer.takes_bias:
        return IntegerWeights(steps, scales, layer.bias)
    got = blocks.apply(rounded, blocks.of_matrix(steps * scales[:, None])) * unit + layer.bias
    return IntegerWeights(steps, scales, layer.bias + _mean_error(wanted, got, span(grids[layer.op.output]), samples))


def _damped(gram: np.ndarray, count: float, strength: float) -> np.ndarray:
    """Correlations that were measured on few patches are trusted less."""
    size = gram.shape[1]
    damped = gram.astype(np.float64) / count
    diagonal = np.einsum("bii->bi", damped)
    diagonal += diagonal * (strength * size / count) + diagonal.mean(1, keepdims=True) * FLOOR * size / count + 1e-3
    return damped


def _mean_error(wanted: np.ndarray, got: np.ndarray, limits: tuple[float, float], samples: int) -> np.ndarray:
    """Each channel's error before its activation, counted where the result is not clipped anyway."""
    errors = (wanted - got).astype(np.float64)
    middle = (wanted + got) / 2
    counts = np.where((middle > limits[0]) & (middle < limits[1]), 1, 0.02) if MASK else np.ones_like(middle)
    totals, sums = (values.reshape(samples, -1, errors.shape[1]).sum(1) for values in (counts, counts * errors))
    mean = sums.sum(0) / totals.sum(0)
    doubt = ((sums - mean * totals) ** 2).sum(0) / totals.sum(0) ** 2
    return (mean * np.clip(1 - doubt / np.maximum(mean**2, 1e-300), 0, 1)).astype(np.float32)
