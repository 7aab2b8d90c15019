"""Where a resize reads its input along one axis, and with what weights."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from edgetpu_pipeline.importers.onnx.node import UnsupportedError

_TIE = 1e-6  # As near as this to a half counts as a half.
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5 - _TIE),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5 + _TIE),
}
_REACHES = {"linear": 1, "cubic": 2}


class Sampling(NamedTuple):
    """From `size` elements to `length`. `scale` is their ratio before it was rounded. The rest is as ONNX names it."""

    size: int
    length: int
    scale: float
    mode: str
    coordinates: str
    rounding: str
    antialias: bool = False
    exclude_outside: bool = False
    cubic_coefficient: float = -0.75

    @property
    def changes_nothing(self) -> bool:
        return self.size == self.length and self.scale == 1 and self.coordinates != "tf_crop_and_resize"


def source_places(sampling: Sampling) -> np.ndarray:
    """The place in the input of each result. This is in float32, so that ties fall as they do in onnxruntime."""
    size, length, scale = sampling.size, sampling.length, np.float32(sampling.scale)
    at = np.arange(length, dtype=np.float32)
    match sampling.coordinates:
        case "asymmetric":
            return at / scale
        case "half_pixel":
            return (at + 0.5) / scale - 0.5
        case "pytorch_half_pixel":
            return (at + 0.5) / scale - 0.5 if length > 1 else at
        case "half_pixel_symmetric":
            return size / 2 * (1 - length / (size * scale)) + (at + 0.5) / scale - 0.5
        case "tf_half_pixel_for_nn":
            return (at + 0.5) / scale
        case "align_corners":
            return at * (size - 1) / max(length - 1, 1)
    raise UnsupportedError(f"has the coordinate_transformation_mode {sampling.coordinates!r}")


def nearest_indices(sampling: Sampling) -> np.ndarray:
    if sampling.rounding not in _ROUNDINGS:
        raise UnsupportedError(f"has the nearest_mode {sampling.rounding!r}")
    return _ROUNDINGS[sampling.rounding](source_places(sampling)).clip(0, sampling.size - 1).astype(int)


def tflite_nearest_indices(size: int, length: int, coordinates: str) -> np.ndarray:
    """What TFLite's kernel picks. It multiplies where onnxruntime divides, which can decide a tie."""
    at = np.arange(length, dtype=np.float32)
    if coordinates == "align_corners":
        places = at * np.float32((size - 1) / max(length - 1, 1)) + 0.5
    else:
        places = (at + (0.5 if coordinates == "half_pixel" else 0)) * np.float32(size / length)
    return places.astype(int).clip(0, size - 1)


def mixing_matrix(sampling: Sampling) -> np.ndarray:
    """The weight of each input, in a row for each result."""
    if sampling.mode not in _REACHES:
        raise UnsupportedError(f"has the mode {sampling.mode!r}")
    narrowing = min(sampling.scale, 1) if sampling.antialias else 1
    margin = int(_REACHES[sampling.mode] / narrowing) + 2
    taps = np.arange(-margin, sampling.size + margin)
    distances = np.abs(taps - source_places(sampling)[:, None]) * narrowing
    weights = (
        (1 - distances).clip(min=0) if sampling.mode == "linear" else _cubic(distances, sampling.cubic_coefficient)
    )
    inside = weights[:, margin:-margin].copy()
    if not sampling.exclude_outside:  # The edges are repeated.
        inside[:, 0] += weights[:, :margin].sum(axis=1)
        inside[:, -1] += weights[:, -margin:].sum(axis=1)
    return inside / inside.sum(axis=1, keepdims=True)


def _cubic(d: np.ndarray, a: float) -> np.ndarray:
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return np.where(d <= 1, near, np.where(d < 2, far, 0))
