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
class Candidate:
    """`harm` is what the task's scorer made of the difference. SQNR decides between equals."""

    index: int
    sample: Sample
    reference: Outputs
    built: Outputs
    harm: float
    sqnr_db: float


class WorstSamples:
    def __init__(self) -> None:
        self._kept: list[Candidate] = []

    def offer(self, candidate: Candidate) -> None:
        self._kept = sorted([*self._kept, candidate], key=lambda each: (-each.harm, each.sqnr_db))[:KEPT]

    def described(self, samples: Samples, scorer: Scorer, provenance: Provenance) -> tuple[WorstSample, ...]:
        return tuple(_described(candidate, samples, scorer, provenance) for candidate in self._kept)


def _described(candidate: Candidate, samples: Samples, scorer: Scorer, provenance: Provenance) -> WorstSample:
    sample, picture = candidate.sample, samples.picture(candidate.index)
    picture = picture and thumbnail(picture)
    size = picture.size if picture else (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    return WorstSample(
        name=sample.name.encode(errors="replace").decode(),  # A file's name need not be valid text.
        sqnr=Figure(value=candidate.sqnr_db, unit="dB", provenance=provenance),
        picture_jpeg=jpeg(picture) if picture else None,
        reference=scorer.answer(sample, candidate.reference, size),
        built=scorer.answer(sample, candidate.built, size),
        truth=scorer.truth(sample, size),
    )
