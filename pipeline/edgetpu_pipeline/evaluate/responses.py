"""Checks that each input which moves the source's outputs moves the build's too.

An input with a small range can be rounded away where it joins a wide one, and barely show in the total error.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.data.heads import Head
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.evaluate.runners import BuiltModel, ReferenceModel, shaped_like
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.records.estimate import InputResponse

_SAMPLES, _LEAST_SAMPLES = 16, 4
_MOST_INPUTS = 8
_LEAST_MOVE = 1 / 128  # Of an output's range. A smaller move is within the rounding of any 8-bit output.
_LEAST_RESPONSE = 0.5
_STANDARD_ERRORS = 3


def input_responses(
    reference: ReferenceModel, model: BuiltModel, heads: Sequence[Head], dataset: Dataset
) -> tuple[InputResponse, ...]:
    """For each input of a model that has several, the output that follows it least."""
    if len(dataset.inputs) < 2 or not dataset.evaluation or len(dataset.evaluation) < _LEAST_SAMPLES:
        return ()
    samples = list(dataset.evaluation.spread(_SAMPLES))
    before = _run(reference, model, samples, heads)
    responses = []
    for index, spec in enumerate(dataset.inputs[:_MOST_INPUTS]):
        after = _run(reference, model, list(_swapped(samples, index)), heads)
        found = [_response(spec.name, head, *pair) for head, *pair in zip(heads, before, after, strict=True)]
        if moved := [each for each in found if each]:
            responses.append(min(moved, key=lambda each: (not each.ignored, each.response.value)))
    return tuple(responses)


def _swapped(samples: Sequence[Sample], index: int) -> Iterator[Sample]:
    """Each sample, with one input taken from another that lies far from it in the set."""
    for position, sample in enumerate(samples):
        other = samples[position - len(samples) // 2].arrays[index]
        yield replace(sample, arrays=(*sample.arrays[:index], other, *sample.arrays[index + 1 :]))


def _run(
    reference: ReferenceModel, model: BuiltModel, samples: Sequence[Sample], heads: Sequence[Head]
) -> list[np.ndarray]:
    """For each output, the source's values and the build's, with a row for each sample."""
    pairs = [(wanted := reference(sample), shaped_like(wanted, model(sample))) for sample in samples]
    return [
        np.array([[each[head.index].ravel() for each in side] for side in zip(*pairs, strict=True)], np.float32)
        for head in heads
    ]


def _response(name: str, head: Head, before: np.ndarray, after: np.ndarray) -> InputResponse | None:
    """The slope of the build's moves against the source's. Rounding scatters it, and only a lost input flattens it."""
    own, ours = (after - before).astype(np.float64)
    if head.decided or not np.isfinite(own).all() or np.abs(own).max() <= _LEAST_MOVE * np.ptp(before[0]):
        return None
    energy = np.square(own).sum()
    slope = (own * ours).sum() / energy
    error = np.sqrt(np.square((own * (ours - slope * own)).sum(axis=1)).sum()) / energy
    moved = np.count_nonzero(np.abs(own).max(axis=1) > _LEAST_MOVE * np.ptp(before[0]))
    ignored = moved >= _LEAST_SAMPLES and slope + _STANDARD_ERRORS * error < _LEAST_RESPONSE
    response = Figure(value=100 * float(slope), unit="%", provenance="cpu")
    return InputResponse(input=name, output=head.name, response=response, ignored=bool(ignored))
