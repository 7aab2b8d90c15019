"""Tells what kind each output is, from what the user stated, the graph, and the values that the source gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.data.heads import Head, describe_heads, last_operator
from edgetpu_pipeline.data.inputs import plain_name
from edgetpu_pipeline.data.streams import only_state
from edgetpu_pipeline.evaluate.losses.anchors import anchor_measures
from edgetpu_pipeline.evaluate.losses.base import SLACK, Answers, Measure, are_probabilities, rows_of, sigmoid, softmax
from edgetpu_pipeline.evaluate.losses.boxes import BoxLoss
from edgetpu_pipeline.evaluate.losses.choices import (
    ClassLoss,
    DecidedLoss,
    Logits,
    MaskLoss,
    SequenceLoss,
    look_untrained,
    sharpening,
)
from edgetpu_pipeline.evaluate.losses.instances import InstanceMaskLoss, KeypointLoss
from edgetpu_pipeline.evaluate.losses.logits import mask_logits, score_logits
from edgetpu_pipeline.evaluate.losses.values import EmbeddingLoss, ValueLoss
from edgetpu_pipeline.graph import Envelope, Graph, Operator
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.base import Task
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.records.estimate import LossKind

_CHOICES: dict[str, LossKind] = {"vector": "classes", "map": "mask", "other": "sequence"}
_LEAST_PROBABILITY = 1e-7
_LEAST_SCORE_CHANGE = 0.25  # Scores that vary by less than this are judged as if they varied by this much.
_IMAGENET_CLASSES = (1000, 1001)
_FEW_CLASSES = 10
_VALUES_READ = 50_000  # Of each sample's output.
_WIDEST_LOGITS = 100
_LEAST_EMBEDDING, _LEAST_GALLERY = 32, 8


@dataclass(frozen=True)
class ArgMax:
    """An output of class numbers, and the scores that they are chosen from."""

    output: int
    axis: int
    position: int  # Of the scores, among the outputs of `with_scores`.


@dataclass(frozen=True)
class OutputFacts:
    """What is known of the outputs before the source runs. Outputs go by their positions."""

    heads: tuple[Head, ...]
    task: str = Task.OTHER
    main: int | None = None  # The output that the task describes.
    logits: frozenset[int] = frozenset()  # Those that a sigmoid follows.
    boxes: BoxDecoder | None = None
    takes_images: bool = False
    arg_maxes: tuple[ArgMax, ...] = ()
    state: frozenset[int] = frozenset()  # Those that are only fed back, and are judged by what they do to the others.
    infers_logits: bool = True

    @classmethod
    def of(cls, source: Graph, dataset: Dataset, recipe: Recipe, boxes: BoxDecoder | None = None) -> "OutputFacts":
        heads = describe_heads(source, dataset.inputs)
        named = set(map(plain_name, recipe.evaluate.logits))
        logits = frozenset(head.index for head in heads if plain_name(head.name) in named)
        main = dataset.head.index if dataset.head else None
        arg_maxes = tuple(
            ArgMax(index, int(op.input(1).values.flat[0]), position)
            for position, (index, op) in enumerate(_arg_maxes(source).items(), start=len(heads))
        )
        takes_images, state = any(spec.image for spec in dataset.inputs), only_state(dataset.state, len(heads))
        return cls(
            heads, dataset.task, main, logits, boxes, takes_images, arg_maxes, state, recipe.quantize.infer_logits
        )

    def task_of(self, head: Head) -> str:
        return self.task if head.index == self.main else Task.OTHER

    def logits_in(self, answers: Sequence[Answers]) -> frozenset[int]:
        """The outputs that are stated to be logits, and those that look like it in the source's `answers`."""
        if not (self.infers_logits and self.takes_images):
            return self.logits
        heads = [head for head in self.heads if self.task_of(head) != Task.REGRESSION and head.index not in self.state]
        untasked = [head for head in heads if self.task_of(head) == Task.OTHER]
        return self.logits | score_logits(untasked, answers) | mask_logits(heads, answers)


def with_scores(source: Graph) -> Graph:
    """The source, with the scores behind each output of class numbers as further outputs. Without any, itself."""
    scores = tuple(op.input(0) for op in _arg_maxes(source).values())
    return source.but(outputs=(*source.outputs, *scores), envelope=Envelope()) if scores else source


def _arg_maxes(source: Graph) -> dict[int, Operator]:
    lasts = {index: last_operator(source, tensor) for index, tensor in enumerate(source.outputs)}
    return {
        index: op
        for index, op in lasts.items()
        if op and op.kind == "ARG_MAX" and op.input(1).is_constant and op.output.size == source.outputs[index].size
    }


def loss_measures(facts: OutputFacts, answers: Sequence[Answers], samples: int | None = None) -> tuple[Measure, ...]:
    """`answers` are the source's final outputs for some varied samples. A few dozen are enough.

    `samples` is the size of the set that will be judged, if `answers` are only a part of it.
    """
    samples, facts = samples or len(answers), replace(facts, logits=facts.logits_in(answers))
    measures: list[Measure] = []
    heads = [head for head in facts.heads if head.index not in facts.state]
    if facts.boxes:
        measures += _detector_measures(facts.heads, facts.boxes)
        heads = [head for head in heads if head.index not in (*facts.boxes.outputs, facts.boxes.prototypes)]
    if facts.takes_images:
        measures += anchor_measures(
            [head for head in heads if facts.task_of(head) == Task.OTHER], facts.logits, answers
        )
    measured = {index for measure in measures for index in measure.outputs}
    return (*measures, *(_measure(head, facts, answers, samples) for head in heads if head.index not in measured))


def _detector_measures(heads: Sequence[Head], decoder: BoxDecoder) -> Iterator[Measure]:
    yield BoxLoss(heads[decoder.outputs[0]], decoder)
    if decoder.keypoints:
        yield KeypointLoss(heads[decoder.outputs[0]], decoder)
    if decoder.prototypes is not None:
        yield InstanceMaskLoss(heads[decoder.prototypes], decoder)


def _measure(head: Head, facts: OutputFacts, answers: Sequence[Answers], samples: int) -> Measure:
    task, values = facts.task_of(head), [each[head.index] for each in answers]
    if head.decided:
        return _decided(head, facts, answers)
    rows = _some_rows(head, values)
    if task != Task.REGRESSION and (logits := _class_logits(head, rows, task, head.index in facts.logits)):
        if head.form == "vector":
            return ClassLoss(head, logits, samples, look_untrained(rows))
        return MaskLoss(head, logits) if head.form == "map" else SequenceLoss(head, logits, answers)
    if head.index in facts.logits:
        return ValueLoss(head, "scores", answers, sigmoid, _LEAST_SCORE_CHANGE / np.sqrt(values[0].size))
    if task != Task.REGRESSION and head.form == "vector" and _are_embeddings(head, rows):
        return EmbeddingLoss(head, answers, samples)
    return ValueLoss(head, "values", answers)


def _decided(head: Head, facts: OutputFacts, answers: Sequence[Answers]) -> Measure:
    found = next((each for each in facts.arg_maxes if each.output == head.index), None)
    if found is None or found.position >= len(answers[0]):
        return DecidedLoss(head, _CHOICES[head.form])
    table = Head(found.position, head.name, "other", 0)
    rows = _some_rows(table, [np.moveaxis(each[found.position], found.axis, -1) for each in answers])
    logits = _class_logits(table, rows, Task.CLASSIFICATION, before_sigmoid=False)
    assert logits
    return DecidedLoss(head, _CHOICES[head.form], found.position, lambda x: logits(np.moveaxis(x, found.axis, -1)))


def _some_rows(head: Head, outputs: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([rows_of(head, each)[:: each.size // _VALUES_READ | 1] for each in outputs])


def _class_logits(head: Head, rows: np.ndarray, task: str, before_sigmoid: bool) -> Logits | None:
    """How to read the output as logits of rival classes, if it holds such."""
    stated = task in (Task.CLASSIFICATION, Task.SEGMENTATION)
    bounded = are_probabilities(rows) and not before_sigmoid
    if rows.shape[1] == 1:
        if not (stated or before_sigmoid or head.ending == "LOGISTIC"):
            return None
        return partial(_binary_logits, head, bounded and (head.ending == "LOGISTIC" or head.form == "map"))
    if head.ending == "SOFTMAX" or (bounded and (stated or np.allclose(rows.sum(axis=1), 1, atol=SLACK))):
        return partial(_log_probabilities, head)
    if stated or (not before_sigmoid and _are_class_logits(head, rows)):
        varies = len(np.unique(rows.argmax(axis=1))) > 1
        return partial(_scaled_logits, head, sharpening(rows[:: len(rows) // 1000 + 1]) if varies else 1.0)
    return None


def _binary_logits(head: Head, bounded: bool, output: np.ndarray) -> np.ndarray:
    rows = rows_of(head, output)
    return _log(np.hstack([1 - rows, rows])) if bounded else np.hstack([np.zeros_like(rows), rows])


def _log_probabilities(head: Head, output: np.ndarray) -> np.ndarray:
    return _log(rows_of(head, output))


def _scaled_logits(head: Head, factor: float, output: np.ndarray) -> np.ndarray:
    return factor * rows_of(head, output)


def _log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, _LEAST_PROBABILITY))


def _are_class_logits(head: Head, rows: np.ndarray) -> bool:
    """For an output that nothing names as classes. Coordinates and other values must not pass for them."""
    if rows.min() >= 0 or np.ptp(rows, axis=1).mean() > _WIDEST_LOGITS:
        return False
    if rows.max() <= SLACK and np.allclose(np.exp(rows).sum(axis=1), 1, atol=SLACK):
        return True
    if head.form == "vector" and rows.shape[1] in _IMAGENET_CLASSES:
        return True
    variation = rows.var(axis=0).mean()
    if head.form == "vector" and rows.mean(axis=0).var() > variation:  # Each value keeps to a place of its own.
        return False
    classes = rows.shape[1]
    sure = softmax(rows).max(axis=1).mean() >= (1 + 1 / classes) / 2 - (0.25 if head.form == "vector" else 0)
    # Training with a softmax never moves the sum of the logits, so it varies less than that of unrelated values.
    return bool(sure and (classes >= _FEW_CLASSES or rows.sum(axis=1).var() < classes * variation / 2))


def _are_embeddings(head: Head, rows: np.ndarray) -> bool:
    """Vectors of length 1, or pooled features."""
    if rows.shape[1] < _LEAST_EMBEDDING or len(np.unique(rows, axis=0)) < _LEAST_GALLERY:
        return False
    return head.ending in ("MEAN", "AVERAGE_POOL_2D") or np.allclose(np.linalg.norm(rows, axis=1), 1, atol=SLACK)
