"""Keeps the few samples on which the built model strays furthest, and describes them for the report."""

from dataclasses import dataclass

from edgetpu_pipeline.data.samples import Sample, Samples
from edgetpu_pipeline.evaluate.metrics.base import Scorer
from edgetpu_pipeline.evaluate.pictures import THUMBNAIL_SIDE, jpeg, thumbnail
from edgetpu_pipeline.evaluate.runners import Outputs
from edgetpu_pipeline.records.accuracy import WorstSample
from edgetpu_pipeline.records.base import Figure, Provenance

KEPT = 6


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
        self._kept = sorted([*self._kept, compared], key=lambda each: (-each.harm, each.sqnr_db))[:KEPT]

    def described(self, samples: Samples, scorer: Scorer, provenance: Provenance) -> tuple[WorstSample, ...]:
        return tuple(_described(compared, samples, scorer, provenance) for compared in self._kept)


def _described(compared: Compared, samples: Samples, scorer: Scorer, provenance: Provenance) -> WorstSample:
    sample, picture = compared.sample, samples.picture(compared.index)
    picture = picture and thumbnail(picture)
    size = picture.size if picture else (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    return WorstSample(
        name=sample.name.encode(errors="replace").decode(),  # A file's name need not be valid text.
        sqnr=Figure(value=compared.sqnr_db, unit="dB", provenance=provenance),
        picture_jpeg=jpeg(picture) if picture else None,
        reference=scorer.answer(sample, compared.reference, size),
        built=scorer.answer(sample, compared.built, size),
        truth=scorer.truth(sample, size),
    )
