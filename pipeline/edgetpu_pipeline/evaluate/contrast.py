"""Checks a build that was calibrated on dim pictures, and has only more of those to be judged on.

Such samples cannot show that brighter inputs are clipped. So they are judged once more, stretched to full contrast.
"""

from dataclasses import replace

import numpy as np

from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.evaluate.estimates import Estimator, probed_samples
from edgetpu_pipeline.evaluate.losses import OutputFacts
from edgetpu_pipeline.evaluate.runners import BuiltModel, ReferenceModel, shaped_like
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.records.estimate import ContrastCheck
from edgetpu_pipeline.records.preprocessing import Preprocessing

_SURVEYED, _JUDGED = 32, 100
_STRAY_PIXELS = 0.001
_DIM = 0.75  # Of the range of a byte. Any few ordinary photos cover nearly all of it.

Span = tuple[int, int]


def check_contrast(source: Graph, model: BuiltModel, facts: OutputFacts, dataset: Dataset) -> ContrastCheck | None:
    """None if the calibration samples cover most of the range of pixels, or are no pictures."""
    if not (dataset.evaluation and (spans := _dim_inputs(dataset))):
        return None
    probed = [_stretched(sample, spans, dataset) for sample in probed_samples(source, dataset)]
    estimator, reference = Estimator(source, facts, dataset, probed), ReferenceModel(source, dataset.inputs)
    for dim in dataset.evaluation.spread(_JUDGED):
        sample = _stretched(dim, spans, dataset)
        wanted = reference(sample)
        estimator.add(sample, wanted, shaped_like(wanted, model(sample)))
    worst = max(estimator.results("cpu"), key=lambda estimate: estimate.drop.value)
    return ContrastCheck(pixels=next(iter(spans.values())), worst=worst)


def _dim_inputs(dataset: Dataset) -> dict[int, Span]:
    """By each such input's position, the darkest and the brightest of its pixels."""
    images = {index: spec.image for index, spec in enumerate(dataset.inputs) if spec.image}
    counts = {index: np.zeros(256) for index in images}
    for sample in dataset.calibration.spread(_SURVEYED) if dataset.calibration and images else ():
        for index, image in images.items():
            pixels = sample.arrays[index]
            counts[index] += np.bincount(pixels[~_padding(pixels, image)].astype(np.uint8), minlength=256)
    spans = {}
    for index, count in counts.items():
        low, high = np.searchsorted(count.cumsum(), np.array([_STRAY_PIXELS, 1 - _STRAY_PIXELS]) * count.sum()).tolist()
        if 0 < high - low < _DIM * 255:
            spans[index] = low, high
    return spans


def _stretched(sample: Sample, spans: dict[int, Span], dataset: Dataset) -> Sample:
    arrays = list(sample.arrays)
    for index, (low, high) in spans.items():
        pixels, image = arrays[index], dataset.inputs[index].image
        assert image
        stretched = np.clip(np.rint((pixels.astype(np.float32) - low) * 255 / (high - low)), 0, 255)
        arrays[index] = np.where(_padding(pixels, image), pixels, stretched).astype(pixels.dtype)
    return replace(sample, arrays=tuple(arrays))


def _padding(pixels: np.ndarray, image: Preprocessing) -> np.ndarray:
    if image.resize != "letterbox":
        return np.zeros(pixels.shape, bool)
    grey = (pixels.reshape(-1, image.channels) == image.pad_value).all(axis=1)
    return grey.repeat(image.channels).reshape(pixels.shape)
