"""Where one input of one sample lies, and how it becomes that input's array."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from edgetpu_pipeline.data.folders import HEIC_SUFFIXES
from edgetpu_pipeline.data.inputs import InputSpec, Normalization
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.runtime.resize import read_pixels, to_pixels, upright
from edgetpu_pipeline.support import limits

Size = tuple[int, int]  # Width and height.

# Pillow warns from 89 million pixels, which cameras exceed. Its refusal at twice that stays.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclass(frozen=True, slots=True)
class ImageFile:
    path: Path

    def load(self, spec: InputSpec) -> tuple[np.ndarray, Size | None]:
        assert spec.image is not None
        with reading_image(self.path):
            pixels, size = read_pixels(self.path, spec.image.model_dump())
        return _filling(pixels, spec), size

    def picture(self, spec: InputSpec) -> Image.Image:
        with open_image(self.path) as image:
            return upright(image, spec.image.bit_depth if spec.image else None).copy()


@dataclass(frozen=True, slots=True)
class ArrayRow:
    """A stretch of a file. It is read, not mapped, so that a pass over a huge file leaves nothing resident."""

    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]
    normalized: bool = False  # An image as the source sees it, which has to be turned back into pixels.

    def read(self) -> np.ndarray:
        limits.check_shape(self.shape, f"A sample in {self.path}")
        return np.fromfile(self.path, self.dtype, math.prod(self.shape), offset=self.offset).reshape(self.shape)

    def load(self, spec: InputSpec) -> tuple[np.ndarray, Size | None]:
        if spec.image is None:
            return _filling(self.read().astype(spec.dtype), spec), None
        picture = self.picture(spec)
        return _filling(to_pixels(picture, spec.image.model_dump()), spec), picture.size

    def picture(self, spec: InputSpec) -> Image.Image:
        values = channels_last(self.read(), spec)
        pixels = np.clip(np.rint(denormalized(values, spec) if self.normalized else values), 0, 255).astype(np.uint8)
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3])


Part = ImageFile | ArrayRow


@contextmanager
def reading_image(path: Path) -> Iterator[None]:
    """Let Pillow read the file's format, and turn whatever it raises for a bad file into an error that names it."""
    if path.suffix.lower() in HEIC_SUFFIXES:
        import pillow_heif

        pillow_heif.register_heif_opener()
    try:
        yield
    except Image.DecompressionBombError as error:
        raise limits.IMAGE_SIZE.refusal(path) from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        reason = "it is damaged, or not an image" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"Cannot read the image {path}: {reason}.", "Replace the file, or remove it.") from error


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    with reading_image(path), Image.open(path) as image:
        yield image


def channels_last(array: np.ndarray, spec: InputSpec) -> np.ndarray:
    """Return one image's array as (height, width, channels), whichever way it was stored."""
    assert spec.image is not None
    height, width, channels = spec.image.height, spec.image.width, spec.image.channels
    if array.shape[-1:] == (height * width * channels,):
        return array.reshape(height, width, channels)
    while array.ndim > 2 and array.shape[0] == 1:
        array = array[0]
    if array.ndim == 2:
        return array[..., np.newaxis]
    first = array.shape == (channels, height, width) if spec.channels_first else False
    return array.transpose(1, 2, 0) if first or array.shape[2] not in (1, 3, 4) else array


def denormalized(values: np.ndarray, spec: InputSpec) -> np.ndarray:
    """Return the RGB pixels that `spec` would normalize to these values, channels last."""
    assert spec.image is not None
    return Normalization.of(spec.image).invert(values)


def _filling(array: np.ndarray, spec: InputSpec) -> np.ndarray:
    """Give the array the input's shape. A fixed batch of several is filled with copies."""
    if array.size == math.prod(spec.shape):
        return array.reshape(spec.shape)
    return np.repeat(array.reshape(1, *spec.shape[1:]), spec.shape[0], axis=0)
