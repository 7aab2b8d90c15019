"""Small pictures and masks for the report, in Base64."""

import base64
import colorsys
import io

import numpy as np
from PIL import Image

THUMBNAIL_SIDE = 224

_GOLDEN_RATIO = 0.618034  # Steps of it round the colour wheel keep neighbouring classes apart.


def thumbnail(picture: Image.Image) -> Image.Image:
    small = picture.copy()
    small.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    return small


def jpeg(picture: Image.Image) -> str:
    return _encoded(picture, "JPEG", quality=80)


def mask_png(classes: np.ndarray, size: tuple[int, int]) -> str:
    """A colour for each class, and clear for class 0 and for what is ignored."""
    indices = np.where(classes > 0, (classes - 1) % 255 + 1, 0).astype(np.uint8)
    image = Image.fromarray(indices).resize(size, Image.Resampling.NEAREST)
    hues = ((0.88 + _GOLDEN_RATIO * number) % 1 for number in range(int(indices.max()) + 1))
    image.putpalette([round(255 * part) for hue in hues for part in colorsys.hsv_to_rgb(hue, 0.85, 1.0)])
    return _encoded(image, "PNG", transparency=0)


def _encoded(image: Image.Image, kind: str, **options: int) -> str:
    image.info.clear()  # A colour profile would outweigh the picture.
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return base64.b64encode(stream.getvalue()).decode()
