"""Decides what the numbers in arrays are: raw pixels, an image that is already normalized, or plain values.

A wrong guess would calibrate on nonsense without a sign, so what the numbers leave open is an error.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgetpu_pipeline.data.arrays import fits_exactly
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.parts import channels_last, denormalized
from edgetpu_pipeline.errors import InputError

Meaning = Literal["pixels", "normalized", "values"]

_MAX_FLOAT32 = float(np.finfo(np.float32).max)
_SLACK = 2.0  # In grey levels, for rounding in the user's own preprocessing.
_DARK = 8  # Real pictures have some pixel brighter than this.
_WIDE = 0.6 * 255  # Real pictures, taken together, span more than this.


@dataclass(frozen=True)
class Extent:
    """The least and greatest value in some arrays, and the same once the declared normalization is undone."""

    low: float
    high: float
    low_pixel: float
    high_pixel: float
    bytes: bool
    source_shaped: bool

    @classmethod
    def of(cls, values: np.ndarray, spec: InputSpec, origin: str) -> "Extent":
        _check_numbers(values, spec, origin)
        low, high = float(values.min()), float(values.max())
        fits = fits_exactly(values.shape, InputSpec(spec.name, spec.source_shape))
        ends = np.array([np.nan])
        if spec.image and spec.declared and values.dtype.kind == "f":
            planes = np.moveaxis(channels_last(values, spec), 2, 0)
            if len(planes) == spec.image.channels:
                ends = denormalized(np.array([(plane.min(), plane.max()) for plane in planes]).T, spec)
        return cls(low, high, float(ends.min()), float(ends.max()), values.dtype == np.uint8, fits)

    @classmethod
    def over(cls, extents: Sequence["Extent"]) -> "Extent":
        ends = np.array([(each.low, each.high, each.low_pixel, each.high_pixel) for each in extents])
        lows, highs = ends.min(axis=0).tolist(), ends.max(axis=0).tolist()
        all_bytes, all_fit = all(each.bytes for each in extents), all(each.source_shaped for each in extents)
        return cls(lows[0], highs[1], lows[2], highs[3], all_bytes, all_fit)


def meaning_of(extent: Extent, spec: InputSpec, stated: Meaning | None, is_image: bool, origin: str) -> Meaning:
    """`spec` is the input as it would be if it were an image. `is_image` says that it has to be one."""
    if spec.image is None:
        return "values"
    could_be_pixels = extent.low >= 0 and _within_pixels(extent.low, extent.high)
    could_be_normalized = _within_pixels(extent.low_pixel, extent.high_pixel)
    span = f"{origin} runs from {extent.low:.4g} to {extent.high:.4g}"
    if stated:
        if not (could_be_pixels if stated == "pixels" else could_be_normalized):
            raise InputError(f"`arrays` says {stated}, but {span}.", "Check it, and --mean and --std.")
        return stated
    if extent.bytes:
        return "pixels"
    if not spec.declared and not is_image:
        return _undeclared_meaning(extent, spec, span)
    if could_be_pixels and extent.high > _DARK:
        return "pixels"
    # Values from 0 to 1 may be pixels / 255 that await the mean and std, unless that is all the normalization does.
    only_scaled = math.isclose(extent.high_pixel, 255 * extent.high) and math.isclose(
        extent.low_pixel, 255 * extent.low
    )
    if could_be_normalized and (not could_be_pixels or only_scaled or extent.high_pixel - extent.low_pixel > _WIDE):
        return "normalized"
    raise InputError(
        f"{span}, which is neither pixels from 0 to 255 nor clearly such pixels under the stated mean and std.",
        "Save raw pixels as uint8, or check --mean and --std. Or say what they are: --arrays pixels, normalized, "
        "or values for what is no image.",
    )


def _undeclared_meaning(extent: Extent, spec: InputSpec, span: str) -> Meaning:
    if len(spec.shape) == 4 and _within_pixels(extent.low, extent.high) and extent.high > _WIDE:
        return "pixels"
    if not extent.source_shaped:
        raise InputError(
            f"{span}, so it is not raw pixels, and its samples lack the shape of {spec.name} {spec.source_shape}.",
            "Save them in that shape, or as uint8 pixels, which can be resized.",
        )
    return "values"


def _within_pixels(low: float, high: float) -> bool:
    return low >= -_SLACK and high <= 255 + _SLACK


def _check_numbers(values: np.ndarray, spec: InputSpec, origin: str) -> None:
    if values.dtype.kind in "US":
        raise InputError(f"{origin} holds text, not numbers.", "Give the input's values as an array of numbers.")
    if not all(abs(float(end)) <= _MAX_FLOAT32 for end in (values.min(), values.max())):
        raise InputError(f"{origin} holds NaN, infinity or a number beyond float32.", "Fix or remove that sample.")
    if spec.image is None and spec.dtype != "float32" and not np.array_equal(values.astype(spec.dtype), values):
        raise InputError(
            f"{origin} holds numbers that the input {spec.name}, of type {spec.dtype}, cannot take.",
            "Give whole numbers within that type.",
        )
