"""Reads masks, and works out what their values stand for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from edgetpu_pipeline.data.label_kinds import Mask
from edgetpu_pipeline.data.parts import open_image
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.support.wording import few

IGNORED = -1

_USUAL_IGNORE_VALUE = 255
_MASKS_SURVEYED = 100
_WHITE = {255, 65535}
_SOFT_EDGE_LEVELS = 8


@dataclass(frozen=True)
class MaskCoding:
    """With a `threshold` the masks are black and white, perhaps with soft edges. Otherwise they hold class numbers."""

    classes: int | None
    ignore_value: int | None
    offset: int = 0
    threshold: int | None = None

    @classmethod
    def of(cls, masks: Sequence[Mask], classes: int | None, ignore_value: int | None, offset: int) -> "MaskCoding":
        """Decide from all masks together: 255 is the foreground if no mask has a 1, and is ignored otherwise."""
        values: set[int] = set()
        classes = len(masks[0].renumbering) if masks and masks[0].renumbering else classes
        if classes == 2 and not offset:
            for mask in masks[:: max(1, len(masks) // _MASKS_SURVEYED)]:
                values.update(np.unique(read_mask(mask)).tolist())
        values -= {ignore_value}
        white = max(values, default=0)
        if white in _WHITE and (1 not in values or len(values) > _SOFT_EDGE_LEVELS):
            return cls(classes, ignore_value, threshold=white // 2)
        if ignore_value is None and (classes or 0) <= _USUAL_IGNORE_VALUE:
            ignore_value = _USUAL_IGNORE_VALUE
        return cls(classes, ignore_value, offset)

    def read(self, mask: Mask) -> np.ndarray:
        """Return the model's class for each pixel, or IGNORED."""
        stored = read_mask(mask)
        numbers = stored + self.offset if self.threshold is None else (stored > self.threshold).astype(np.int32)
        # Under an offset of -1, the unlabelled 0 falls away by itself.
        numbers[(stored == self.ignore_value) | (numbers < 0)] = IGNORED
        if self.classes and numbers.max() >= self.classes:
            where = mask.stored if isinstance(mask.stored, Path) else "A mask"
            raise InputError(
                f"{where} has the values {few(np.unique(stored), 6)}, but the model has {self.classes} classes.",
                "A mask holds class numbers, or 0 and 255. --ignore-value leaves one out; --label-offset shifts them.",
            )
        if mask.renumbering:
            return np.where(numbers == IGNORED, IGNORED, np.take(mask.renumbering, numbers))
        return numbers


def read_mask(mask: Mask) -> np.ndarray:
    """Return the stored numbers, as (height, width)."""
    if isinstance(mask.stored, Path):
        with open_image(mask.stored) as image:
            return _numbers(ImageOps.exif_transpose(image)).astype(np.int32)
    values = np.squeeze(mask.stored.read())
    if values.ndim == 3:  # One-hot.
        return values.argmax(axis=0 if values.shape[0] < values.shape[2] else 2).astype(np.int32)
    return np.rint(values).astype(np.int32)


def _numbers(image: Image.Image) -> np.ndarray:
    if image.mode == "P":
        # An optimiser may give black and white any two indices. In any other palette the index is the class.
        colours = np.asarray(image.convert("RGB"))
        is_black_and_white = np.isin(colours, (0, 255)).all() and _is_grey(colours)
        return colours[..., 0] if is_black_and_white else np.asarray(image)
    if len(image.getbands()) == 1:
        return np.asarray(image) * np.int32(255) if image.mode == "1" else np.asarray(image)
    colours = np.asarray(image.convert("RGB"))
    if "A" in image.getbands() and np.ptp(colours) == 0 and np.ptp(alpha := np.asarray(image.getchannel("A"))):
        return alpha
    return colours[..., 0] if _is_grey(colours) else _voc_classes(colours)


def _is_grey(colours: np.ndarray) -> bool:
    return bool((colours == colours[..., :1]).all())


def _voc_classes(colours: np.ndarray) -> np.ndarray:
    """Invert Pascal VOC's colour map, which spreads a class's bits over red, green and blue, highest bit first."""
    numbers = sum(((colours[..., bit % 3] >> (7 - bit // 3)) & 1).astype(np.int32) << bit for bit in range(8))
    if (colours & np.array([0b11111, 0b11111, 0b111111], np.uint8)).any():
        raise ValueError("it is a mask in colours other than Pascal VOC's; save it with class numbers, or a palette")
    return np.asarray(numbers)
