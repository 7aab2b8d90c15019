"""Splits a layer into small problems that are solved side by side: a few input channels each, with all their taps.

Solving a wide layer whole would take cubic time, and more patches than there are.
"""

import math

import numpy as np

from edgetpu_pipeline.graph.layers import Layer

_WIDEST = 300


class Blocks:
    def __init__(self, layer: Layer) -> None:
        self._layer, self._taps = layer, layer.tap_count
        most_channels = 1 if layer.is_depthwise else max(_WIDEST // self._taps, 1)
        self._count = math.ceil(layer.depth / most_channels)
        self._channels = math.ceil(layer.depth / self._count)

    @property
    def width(self) -> int:
        """The number of inputs in a block."""
        return self._taps * self._channels

    def of_patches(self, patches: np.ndarray) -> np.ndarray:
        """Shaped (blocks, patches, inputs). Zeros fill the last block up."""
        patches = patches.reshape(-1, self._layer.depth)
        if missing := self._count * self._channels - self._layer.depth:
            patches = np.pad(patches, ((0, 0), (0, missing)))
        split = patches.reshape(-1, self._count, self._channels).transpose(1, 0, 2)
        return split.astype(np.float32, "C").reshape(self._count, -1, self.width)

    def of_matrix(self, matrix: np.ndarray) -> np.ndarray:
        """Shaped (blocks, inputs, outputs)."""
        rows = matrix.reshape(self._count, -1, self._taps) if self._layer.is_depthwise else self.of_patches(matrix)
        return rows.transpose(0, 2, 1)

    def matrix(self, blocks: np.ndarray) -> np.ndarray:
        """The way back from `of_matrix`."""
        if self._layer.is_depthwise:
            return blocks.transpose(0, 2, 1).reshape(-1, self._taps)
        rows = blocks.reshape(self._count, self._taps, self._channels, -1).transpose(3, 1, 0, 2)
        return rows.reshape(len(rows), self._taps, -1)[..., : self._layer.depth].reshape(len(rows), -1)

    def apply(self, patches: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The layer's sums, shaped (patches, output channels), from patches and weights in blocks."""
        if self._layer.is_depthwise:
            return (patches @ weights).transpose(1, 0, 2).reshape(patches.shape[1], -1)
        return sum(map(np.matmul, patches[1:], weights[1:]), patches[0] @ weights[0])
