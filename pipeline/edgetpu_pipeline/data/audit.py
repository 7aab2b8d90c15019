"""Looks through the samples for what would spoil a calibration, or flatter an evaluation."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.data.likeness import Statistics, common_faults, dark_notices, statistics_of, unlike_notices
from edgetpu_pipeline.data.parts import ImageFile, open_image
from edgetpu_pipeline.data.samples import Sample, Samples
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.support.files import sha256
from edgetpu_pipeline.support.progress import track
from edgetpu_pipeline.support.wording import few

FEW_SAMPLES = 50

_LINES_COMPARED = 16
_UNRELATED = 0.7  # Noise has 1, or 0.75 once it is scaled down. Photographs have about 0.1.
_STRAY_NOISE = 0.25  # A real set may hold some pictures of gravel.


def audit(dataset: Dataset) -> tuple[Notice, ...]:
    """This decodes every calibration image, so a corrupt one is an error here, and later passes find them decoded."""
    notices: list[Notice] = []
    if dataset.evaluation:
        _check_headers(dataset.evaluation)
    statistics: dict[str, Statistics] = {}
    if dataset.calibration:
        notices += _calibration_notices(dataset.calibration, statistics)
        notices += dark_notices(statistics)
    if dataset.evaluation_is_set_aside:
        notices += common_faults(statistics.values(), dataset.inputs)
    if dataset.calibration and dataset.evaluation:
        notices += _overlap_notices(dataset.calibration, dataset.evaluation)
        notices += unlike_notices(statistics, dataset.evaluation)
    return tuple(notices)


def _check_headers(samples: Samples) -> None:
    """Read each image's header now, so that a bad file is reported before the evaluation."""
    for part in (part for entry in samples.entries for part in entry.parts if isinstance(part, ImageFile)):
        with open_image(part.path):
            pass


def _calibration_notices(samples: Samples, statistics: dict[str, Statistics]) -> Iterator[Notice]:
    """This also fills `statistics` for the samples that are not blank, so that each is read only once."""
    constant, noise = [], []
    alike = defaultdict(list)
    for sample in track(samples, "Reading the calibration samples", len(samples)):
        given = [array for at, array in enumerate(sample.arrays) if at not in dict(samples.state)]
        alike[sha256(b"".join(array.tobytes() for array in given))].append(sample.name)
        if _is_constant(sample, samples):
            constant.append(sample.name)
            continue
        statistics[sample.name] = statistics_of(sample, samples.inputs)
        if any(spec.image and _is_noise(array) for array, spec in zip(sample.arrays, samples.inputs, strict=True)):
            noise.append(sample.name)
    if len(noise) > _STRAY_NOISE * len(samples):
        message = f"{len(noise)} of {len(samples)} calibration images are random noise: {few(sorted(noise))}."
        remedy = "Use real pictures. Noise excites other ranges than they do, so the model would clip them."
        yield Notice(code="noise_samples", message=message, remedy=remedy)
    if constant:
        message = f"{len(constant)} of {len(samples)} calibration samples are blank: {few(sorted(constant))}."
        yield Notice(code="constant_samples", message=message, remedy="Replace them with real samples.")
    if groups := sorted(sorted(names) for names in alike.values() if len(names) > 1):
        message = (
            f"{len(samples) - len(alike)} of {len(samples)} calibration samples are duplicates: "
            f"{groups[0][1]} is the same as {groups[0][0]}."
        )
        yield Notice(code="duplicate_samples", message=message, remedy="Remove the copies: they add nothing.")
    if len(alike) < FEW_SAMPLES:
        message = f"Calibration has too few samples: {len(alike)}, not counting duplicates."
        remedy = "Give a hundred or more, which cover what the model will see."
        yield Notice(code="few_samples", message=message, remedy=remedy)


def _is_constant(sample: Sample, samples: Samples) -> bool:
    """Tell whether a sample has only one value or colour, apart from the bars of a letterbox."""
    for array, spec in zip(sample.arrays, samples.inputs, strict=True):
        points = array.reshape(-1, spec.image.channels if spec.image else 1)
        if spec.image and spec.image.resize == "letterbox":
            points = points[(points != spec.image.pad_value).any(axis=1)]
        if array.size == 1 or not np.array_equal(points[1:], points[:-1]):
            return False
    return True


def _is_noise(image: np.ndarray) -> bool:
    """In a picture, neighbouring pixels are alike. In noise they differ as much as any two, across and down."""
    pixels = image.reshape(image.shape[-3:]) if image.ndim > 2 else image
    if min(pixels.shape[:2]) < _LINES_COMPARED:
        return False
    for lines in (pixels, pixels.swapaxes(0, 1)):
        some = lines[:: len(lines) // _LINES_COMPARED].astype(np.float32)
        if np.square(np.diff(some, axis=1)).mean() <= _UNRELATED * 2 * some.var():
            return False
    return True


def _overlap_notices(calibration: Samples, evaluation: Samples) -> Iterator[Notice]:
    calibrated = {entry.digest for entry in calibration.entries}
    if shared := [entry.name for entry in evaluation.entries if entry.digest in calibrated]:
        message = (
            f"The sets overlap: {len(shared)} of {len(evaluation)} evaluation samples also calibrate: {few(shared)}."
        )
        remedy = "Keep the two sets apart, or the accuracy will look better than it is."
        yield Notice(code="evaluation_overlap", message=message, remedy=remedy)
