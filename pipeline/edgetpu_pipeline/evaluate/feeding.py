"""Warns of unsuitable samples or wrong preprocessing. Both harm the source too, so no accuracy drop shows them."""

from collections import Counter
from typing import Literal

from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.evaluate.runners import ReferenceModel
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.records.accuracy import Accuracy
from edgetpu_pipeline.records.base import Notice, Task
from edgetpu_pipeline.runtime.decisions import decide

_LEAST_SAMPLES, _MOST_SAMPLES = 20, 100
_MISTAKES = 0.1  # A good classifier still gives this share of one class's samples to others.
# How much of the way from guessing to a full score the source gets.
_POOR, _DOUBTFUL = 0.25, 0.6


def one_class_notices(reference: Graph, dataset: Dataset) -> tuple[Notice, ...]:
    """Warns if the source puts nearly all calibration samples in one class. Call it in a child process."""
    head, samples = dataset.head, dataset.calibration
    if dataset.task != Task.CLASSIFICATION or not (head and samples) or len(samples) < _LEAST_SAMPLES:
        return ()
    samples = samples[:: -(-len(samples) // _MOST_SAMPLES)]
    model, counts = ReferenceModel(reference, dataset.inputs), Counter[int]()
    for sample in samples:
        counts[int(decide(model(sample)[head.index], head))] += 1
        if counts.total() - max(counts.values()) > _MISTAKES * len(samples):
            return ()
    ((number, count),) = counts.most_common(1)
    name = dataset.class_names[number] if number < len(dataset.class_names) else number
    message = f"The source model takes {count} of {len(samples)} calibration samples for one class, {name}."
    remedy = "Give samples of every class, or the others will be clipped. If they are varied, check --mean and --std."
    return (Notice(code="one_class_samples", message=message, remedy=remedy),)


def low_score_notices(accuracy: Accuracy, dataset: Dataset) -> tuple[Notice, ...]:
    """Warns if an image classifier's own top-1 is too close to guessing for a trained model."""
    top = next((each for each in accuracy.metrics if (each.name, each.against) == ("top-1", "labels")), None)
    classes = dataset.head.classes if dataset.head else None
    if not (top and top.reference and classes and any(spec.image for spec in dataset.inputs)):
        return ()
    guessing = 100 / classes
    skill = (top.reference.value - guessing) / (100 - guessing)
    if skill >= _DOUBTFUL or accuracy.samples < _LEAST_SAMPLES:
        return ()
    message = f"The source model's own top-1 is only {top.reference.value:.1f} %, before any quantization of ours."
    remedy = "If it should be higher, run `diagnose`: it tries other means and stds, BGR, and labels shifted by one."
    level: Literal["info", "warning"] = "warning" if skill < _POOR else "info"
    return (Notice(code="source_scores_low", message=message, remedy=remedy, level=level),)
