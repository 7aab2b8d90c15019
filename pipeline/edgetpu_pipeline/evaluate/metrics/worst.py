"""Keeps the samples on which the built model differs most from its reference, with their pictures for the report."""

import base64
import colorsys
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from edgetpu_pipeline.data.samples import Sample, Samples
from edgetpu_pipeline.evaluate.metrics.base import Scorer
from edgetpu_pipeline.evaluate.runners import Outputs
from edgetpu_pipeline.records.accuracy import WorstSample
from edgetpu_pipeline.records.base import Figure, Provenance

_KEPT = 6

_THUMBNAIL_SIDE = 224

_GOLDEN_RATIO = 0.618034  # Hues spaced by this keep neighbouring classes apart.


@dataclass(frozen=True, eq=False)
class Compared:
    """`harm` is what the task's scorer made of the difference. SQNR decides between equals."""

    index: int
    sample: Sample
    reference: Outputs
    built: Outputs
    harm: float
    sqnr_db: float


class WorstSamples:
    def __init__(self) -> None:
        self._kept: list[Compared] = []

    def offer(self, compared: Compared) -> None:
        self._kept = sorted([*self._kept, compared], key=lambda each: (-each.harm, each.sqnr_db))[:_KEPT]

    def described(self, samples: Samples, scorer: Scorer, provenance: Provenance) -> tuple[WorstSample, ...]:
        return tuple(_described(compared, samples, scorer, provenance) for compared in self._kept)


def _described(compared: Compared, samples: Samples, scorer: Scorer, provenance: Provenance) -> WorstSample:
    sample, picture = compared.sample, samples.picture(compared.index)
    if picture:
        picture = picture.copy()
        picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    size = picture.size if picture else (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE)
    return WorstSample(
        name=sample.name.encode(errors="replace").decode(),  # A file's name need not be valid text.
        sqnr=Figure(value=compared.sqnr_db, unit="dB", provenance=provenance),
        picture_jpeg=_encoded(picture, "JPEG", quality=80) if picture else None,
        reference=scorer.answer(sample, compared.reference, size),
        built=scorer.answer(sample, compared.built, size),
        truth=scorer.truth(sample, size),
    )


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
