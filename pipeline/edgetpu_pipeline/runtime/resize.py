"""Turns a picture into a model's input pixels, and maps boxes and masks back onto the picture.

Calibration, evaluation and the board all use this file, so they see the same pixels. `settings` is a dict with
height, width, channels, resize, interpolation, crop_share and pad_value. Sizes are (width, height), as in Pillow.
"""

from __future__ import annotations

import os
from typing import Any, Mapping, NamedTuple

import numpy as np
from PIL import Image

# Pillow's own numbers, since their names have moved between its releases.
_FILTERS = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3, "area": 4}
_UPRIGHT_BY_ORIENTATION = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}
_ORIENTATION_TAG = 0x0112
_BITS_PER_SAMPLE_TAG, _SAMPLE_FORMAT_TAG = 258, 339
_DRAFT_MARGIN = 3


class Placement(NamedTuple):
    """Where the whole picture lies in the input, in input pixels. A cropped picture reaches beyond the edges."""

    left: float
    top: float
    width: float
    height: float


def read_pixels(file: Any, settings: Mapping[str, Any]) -> tuple[np.ndarray, tuple[int, int]]:
    """An image file's input pixels, and the size of the upright picture."""
    with Image.open(file) as image:
        width, height = image.size
        size = (height, width) if _orientation(image) in (5, 6, 7, 8) else (width, height)
        # A large JPEG decodes much faster at a fraction of its size. The margin keeps the result all but the same.
        place = placement(size, settings)
        needed = int(_DRAFT_MARGIN * max(place.width, place.height))
        image.draft(image.mode, (needed, needed))
        return to_pixels(upright(image, settings.get("bit_depth")), settings, size), size


def frame_pixels(frame: Any, settings: Mapping[str, Any]) -> tuple[np.ndarray, tuple[int, int]]:
    """The input pixels and the size of an RGB or grey array, a Pillow image or an image file."""
    if isinstance(frame, (str, os.PathLike)):
        return read_pixels(frame, settings)
    if isinstance(frame, Image.Image):
        image = upright(frame, settings.get("bit_depth"))
        return to_pixels(image, settings), image.size
    array = np.asarray(frame)
    channels = array.shape[2] if array.ndim == 3 else 1
    if array.dtype != np.uint8 or array.ndim not in (2, 3) or channels not in (1, 3, 4) or not array.size:
        given = "None" if frame is None else f"{array.dtype} of shape {array.shape}"
        raise ValueError(f"A frame is a uint8 array of shape (height, width, 3), in RGB, and this one is {given}.")
    size = (array.shape[1], array.shape[0])
    is_ready = size == (settings["width"], settings["height"]) and channels == settings["channels"]
    if is_ready and placement(size, settings) == (0, 0, *size):
        return np.ascontiguousarray(array).reshape(size[1], size[0], channels), size
    return to_pixels(Image.fromarray(array.reshape(size[::-1]) if channels == 1 else array), settings), size


def upright(image: Image.Image, bit_depth: int | None = None) -> Image.Image:
    """The picture as a viewer shows it: turned as its EXIF data say, and in 8-bit RGB or grey."""
    turn: Any = _UPRIGHT_BY_ORIENTATION.get(_orientation(image))
    image = _eight_bit(image, bit_depth)
    return image if turn is None else image.transpose(turn)


def to_pixels(image: Image.Image, settings: Mapping[str, Any], size: tuple[int, int] | None = None) -> np.ndarray:
    """uint8 (height, width, channels), in RGB or grey. `size` is the picture's own, if `image` is a reduced copy."""
    width, height = settings["width"], settings["height"]
    mode = "L" if settings["channels"] == 1 else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    place = placement(size or image.size, settings)
    resample = _FILTERS[settings.get("interpolation", "bilinear")]
    if settings.get("resize") == "letterbox":
        canvas = Image.new(mode, (width, height), (settings.get("pad_value", 114),) * len(mode))
        canvas.paste(image.resize((int(place.width), int(place.height)), resample), (int(place.left), int(place.top)))
    else:
        left, top = -place.left / place.width * image.width, -place.top / place.height * image.height
        canvas = image.resize((width, height), resample, (left, top, image.width - left, image.height - top))
    return np.array(canvas, np.uint8).reshape(height, width, len(mode))


def placement(size: tuple[int, int], settings: Mapping[str, Any]) -> Placement:
    width, height = settings["width"], settings["height"]
    scales = (width / size[0], height / size[1])
    if settings.get("resize") == "letterbox":
        inner_width, inner_height = (max(1, round(side * min(scales))) for side in size)
        return Placement((width - inner_width) // 2, (height - inner_height) // 2, inner_width, inner_height)
    if settings.get("resize") == "crop":
        scale = max(scales) / settings.get("crop_share", 1.0)
        outer_width, outer_height = max(width, size[0] * scale), max(height, size[1] * scale)
        return Placement((width - outer_width) / 2, (height - outer_height) / 2, outer_width, outer_height)
    return Placement(0, 0, width, height)


def boxes_on_picture(boxes: np.ndarray, size: tuple[int, int], settings: Mapping[str, Any]) -> np.ndarray:
    """Rows of left, top, right, bottom: from the input's pixels to the picture's, clipped to it."""
    place = placement(size, settings)
    in_input = np.asarray(boxes, np.float64).reshape(-1, 2, 2)
    shares = (in_input - (place.left, place.top)) / (place.width, place.height)
    return (np.clip(shares, 0, 1) * size).reshape(-1, 4)


def keypoints_on_picture(keypoints: np.ndarray, size: tuple[int, int], settings: Mapping[str, Any]) -> np.ndarray:
    """x, y and a score on the last axis: from the input's pixels to the picture's, which they may lie outside."""
    place = placement(size, settings)
    return (keypoints - (place.left, place.top, 0)) * (size[0] / place.width, size[1] / place.height, 1)


def instances_on_picture(masks: np.ndarray, size: tuple[int, int], settings: Mapping[str, Any]) -> np.ndarray:
    """Boolean masks over the input, as (objects, height, width) over the picture."""
    return _sampled(masks, False, size, settings, (size[1], size[0]))


def mask_on_picture(
    mask: np.ndarray, size: tuple[int, int], settings: Mapping[str, Any], shape: tuple[int, ...] | None = None
) -> np.ndarray:
    """A map of classes over the input, as one over the picture: of `shape` if given. What a crop cut off is -1."""
    return _sampled(mask, np.int32(-1), size, settings, shape or (size[1], size[0]))


def _sampled(
    maps: np.ndarray, outside: Any, size: tuple[int, int], settings: Mapping[str, Any], shape: tuple[int, ...]
) -> np.ndarray:
    """Resamples the last two axes to `shape`. The result has the type of `outside`."""
    place, (height, width) = placement(size, settings), maps.shape[-2:]
    rows = _cells(shape[0], place.top, place.height, settings["height"], height)
    columns = _cells(shape[1], place.left, place.width, settings["width"], width)
    bordered = np.full((*maps.shape[:-2], height + 2, width + 2), outside)
    bordered[..., 1:-1, 1:-1] = maps
    return bordered.take(columns + 1, axis=-1).take(rows + 1, axis=-2)  # Whole rows are the cheapest to copy.


def _cells(count: int, start: float, length: float, input_side: int, mask_side: int) -> np.ndarray:
    """The mask's cell under each of `count` points along one side of the picture; one beyond it for those outside."""
    in_input = start + (np.arange(count) + 0.5) * length / count
    return np.clip(np.floor(in_input * mask_side / input_side), -1, mask_side).astype(np.intp)


def _orientation(image: Any) -> int:
    if image.format == "TIFF":  # Pillow turns these itself.
        return 1
    if hasattr(image, "getexif"):
        return image.getexif().get(_ORIENTATION_TAG, 1)
    exif = image._getexif() if hasattr(image, "_getexif") else None  # Before Pillow 6.
    return (exif or {}).get(_ORIENTATION_TAG, 1)


def stored_bits(image: Image.Image) -> int:
    """The bits of each pixel of a deep image. Only a TIFF can have another number than 16."""
    return int(np.max(getattr(image, "tag_v2", {}).get(_BITS_PER_SAMPLE_TAG, 16)))


def deep_values(image: Image.Image) -> np.ndarray:
    """The pixels of a deep image. Pillow reads an unsigned 32-bit TIFF as signed."""
    values = np.asarray(image)
    is_unsigned = np.max(getattr(image, "tag_v2", {}).get(_SAMPLE_FORMAT_TAG, 1)) == 1
    return values.astype(np.uint32) if is_unsigned else values


def _eight_bit(image: Image.Image, bit_depth: int | None) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16 bits, not scale them.
        white = 2 ** min(bit_depth or 32, stored_bits(image)) - 1
        return Image.fromarray(np.clip(np.rint(deep_values(image) * (255 / white)), 0, 255).astype(np.uint8))
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers, whose range is unknown")
    if image.mode in ("P", "PA"):
        image = image.convert("RGBA")
    # Alpha is dropped, as the usual training loaders drop it.
    return image if image.mode in ("RGB", "L") else image.convert("RGB")
