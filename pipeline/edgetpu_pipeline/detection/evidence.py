"""What a layout is recognized from, and the tests of values that several layouts share."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.recipe.boxes import BoxKeys
from edgetpu_pipeline.records.detection import BoxDecoder, BoxLayout, BoxUnits
from edgetpu_pipeline.runtime.boxes import grid_shape

SLACK = 0.02  # Quantized scores stray a little outside 0 to 1.
RARE_SCORE = 0.05  # A trained detector scores most candidates far below this.
LEAST_CANDIDATES = 8
_LARGEST_NORMALIZED = 4  # Boxes may reach beyond the image, but not so far.
_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32), (8, 16, 32, 64, 128), (16, 32, 64), (8, 16))


@dataclass(frozen=True)
class LayoutMatch:
    """One way to read the outputs. It has the right shapes; `is_plausible` says that the values agree.

    A `contradiction` says why the values rule it out, even for a model that has not been trained.
    """

    decoder: BoxDecoder
    is_plausible: bool
    most_classes: float = math.inf
    contradiction: str = ""
    remedy: str = ""


@dataclass(frozen=True)
class OutputEvidence:
    """A model, its outputs' real values with the samples along the batch axis, and what the recipe says of them."""

    graph: Graph
    outputs: Sequence[np.ndarray]
    height: int
    width: int
    stated: BoxKeys

    def unaided(self) -> "OutputEvidence":
        return replace(self, stated=BoxKeys())

    def decoder(self, layout: BoxLayout, **fields: Any) -> BoxDecoder:
        return BoxDecoder(layout=layout, height=self.height, width=self.width, **fields)

    def cells(self, stride: float) -> int:
        return math.prod(grid_shape({"height": self.height, "width": self.width}, stride))

    def strides(self, cells: float) -> tuple[int, ...]:
        """The usual strides whose feature maps have so many cells in all, if there are any."""
        return next((strides for strides in _STRIDES if sum(map(self.cells, strides)) == cells), ())

    def extent(self, units: BoxUnits) -> tuple[int, int]:
        return (self.width, self.height) if units == "pixels" else (1, 1)

    def distance_from_the_middle(self, centres: np.ndarray, units: BoxUnits) -> float:
        """As a share of the image. Candidates come from a grid, so on average they lie near the middle."""
        return float(np.abs(centres.mean(axis=(0, 1)) / self.extent(units) - 0.5).max())

    def misplaced(self, centres: np.ndarray, units: BoxUnits) -> str:
        if self.distance_from_the_middle(centres, units) < 0.4:
            return ""
        x, y = centres.mean(axis=(0, 1))
        scale = "in pixels" if units == "pixels" else "from 0 to 1"
        return f"the boxes would not cover the image: their mean centre is ({x:.3g}, {y:.3g}), read {scale}"


def tables(values: np.ndarray) -> Iterator[tuple[bool, np.ndarray]]:
    """Whether fields come first, and the rows if so. There are nearly always more candidates than fields."""
    if values.ndim == 3:
        for fields_first in sorted((False, True), key=lambda first: values.shape[1 if first else 2]):
            yield fields_first, values.transpose(0, 2, 1) if fields_first else values


def units_of(positions: np.ndarray) -> BoxUnits:
    return "pixels" if np.median(np.abs(positions)) > _LARGEST_NORMALIZED else "normalized"


def are_scores(values: np.ndarray) -> bool:
    return bool(values.size == 0 or (values.min() >= -SLACK and values.max() <= 1 + SLACK))


def unlike_scores(values: np.ndarray) -> str:
    """Why these cannot be scores. Coarse quantization may push a few far out, so many have to be."""
    if values.size == 0 or np.mean(np.abs(values - 0.5) > 1) < 0.1:
        return ""
    return f"the values that would be scores run from {values.min():.3g} to {values.max():.3g}, not from 0 to 1"


def are_whole(values: np.ndarray) -> bool:
    return np.array_equal(values, np.rint(values))


def leading_scores(columns: np.ndarray, are_rare: bool = False) -> int:
    """How many columns hold scores, before any that hold something else."""
    flat = columns.reshape(-1, columns.shape[-1])
    fit = (flat.min(axis=0) >= -SLACK) & (flat.max(axis=0) <= 1 + SLACK)
    if are_rare:
        fit &= np.median(flat, axis=0) < RARE_SCORE
    return int(np.cumprod(fit).sum())
