"""Converts between real values and what a tensor stores. A tensor is described as in `interface` in report.json."""

from __future__ import annotations

import functools
import operator
from typing import Any, Mapping, Sequence

import numpy as np


def pixel_bytes(pixels: np.ndarray, dtype: str, shape: Sequence[int]) -> np.ndarray:
    """An image goes in as raw pixels, since its normalization is inside the model."""
    stored = (pixels ^ 0x80).view(np.int8) if dtype == "int8" else pixels.astype(dtype, copy=False)
    if stored.size == functools.reduce(operator.mul, shape):
        return stored.reshape(shape)
    return np.repeat(stored.reshape(1, *shape[1:]), shape[0], axis=0)  # A fixed batch of several is filled with copies.


def stored_values(real: np.ndarray, tensor: Mapping[str, Any]) -> np.ndarray:
    if tensor["scale"]:
        limits = np.iinfo(tensor["dtype"])
        steps = np.rint(np.asarray(real, np.float32) / np.float32(tensor["scale"]))
        real = np.clip(steps + tensor["zero_point"], limits.min, limits.max)
    return np.asarray(real, tensor["dtype"]).reshape(tensor["shape"])


def real_values(stored: np.ndarray, tensor: Mapping[str, Any]) -> np.ndarray:
    if not tensor["scale"]:
        return stored
    real = stored.astype(np.float32)
    real -= np.float32(tensor["zero_point"])
    real *= np.float32(tensor["scale"])
    return real


def in_source_layout(outputs: Sequence[np.ndarray], transposed: Sequence[int]) -> list[np.ndarray]:
    """`transposed` has the positions of the outputs that are NHWC where the source's were NCHW."""
    return [np.moveaxis(y, -1, 1) if index in transposed else np.atleast_1d(y) for index, y in enumerate(outputs)]
