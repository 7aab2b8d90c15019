"""`--classes`: the source, its samples and its box layout, with only the classes that are kept."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.data.heads import Head, last_operator
from edgetpu_pipeline.data.kept_classes import background_of, class_numbers, with_kept_classes
from edgetpu_pipeline.detection.class_columns import class_count, class_selections, with_class_count
from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.graph.descriptions import without_descriptions
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.importers.source import Source
from edgetpu_pipeline.records.base import Notice, Task
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.rewrites.axes import axis_of
from edgetpu_pipeline.rewrites.selection import Narrowed, Reader, Selection, narrowed
from edgetpu_pipeline.support.isolation import isolated
from edgetpu_pipeline.support.wording import few

_FLOAT_NOISE = 1e-3  # Relative to a tensor's largest value.


def keep_classes(
    asked: Sequence[str], source: Source, dataset: Dataset, boxes: BoxDecoder | None
) -> tuple[Source, Dataset, BoxDecoder | None]:
    if not asked:
        return source, dataset, boxes
    count = class_count(source.graph, boxes) if boxes else _head(dataset).channels
    kept = class_numbers(asked, dataset.class_names, count)
    if len(kept) < 2 and not boxes:
        raise InputError(
            "--classes keeps one class, which this model would then choose every time.",
            "Keep at least two. In a segmenter, one of them should be the background.",
        )

    def narrow(graph: Graph) -> Narrowed:
        # Among fewer classes, a detector's softmax would give the removed objects to those that are left.
        selections = class_selections(graph, boxes, kept) if boxes else _selections(graph, _head(dataset), kept)
        result = narrowed(graph, selections, through_softmax=not boxes)
        return replace(result, graph=with_class_count(result.graph, len(kept)))

    def finished(result: Narrowed) -> Graph:
        return without_descriptions(result.graph).with_unique_names()

    reference = narrow(source.reference)
    isolated("Checking the kept classes", _check, source.reference, reference)
    new_reference = finished(reference)
    graph = new_reference if source.graph is source.reference else finished(narrow(source.graph))
    fewer = with_kept_classes(dataset, kept, count)
    notices = (*source.notices, *_notices(reference, dataset, boxes, kept, count))
    source = replace(source, graph=graph, reference=new_reference, notices=notices, class_names=fewer.class_names)
    return source, fewer, boxes and boxes.model_copy(update={"classes": boxes.classes and len(kept)})


def _head(dataset: Dataset) -> Head:
    head = dataset.head
    if head is None or dataset.task not in (Task.CLASSIFICATION, Task.SEGMENTATION):
        raise InputError(
            "--classes needs a classifier, a segmenter or a detector of a known layout, and this model is none.",
            "State --task, or a detector's `box_layout`, or leave out --classes.",
        )
    if head.channels < 2:
        raise InputError(f"The output {head.name} has no score for each class to remove.", "Leave out --classes.")
    return head


def _selections(graph: Graph, head: Head, kept: tuple[int, ...]) -> Mapping[Reader, Selection]:
    y = graph.outputs[head.index]
    if head.decided:
        choice = last_operator(graph, y)
        axis = axis_of(choice) if choice else None
        assert axis is not None, "A head that counts its classes ends in ARG_MAX"
        return {(choice, 0): Selection(axis, kept)}
    last = max(axis for axis, size in enumerate(y.shape) if size == head.channels)
    return {(None, head.index): Selection(1 if head.channels_first else last, kept)}


def _check(whole: Graph, result: Narrowed) -> None:
    """Accuracy is judged against the narrowed source, where a wrong class would not show. So both are run here."""
    random = np.random.default_rng(0)
    feed = [x.stored(random.random(x.shape)) for x in whole.inputs]
    old, selections, new = zip(*result.exact, strict=True)
    before, after = (
        Interpreter(graph.but(outputs=tensors).pruned())(feed) for graph, tensors in ((whole, old), (result.graph, new))
    )
    for tensor, (axis, indices), every, given in zip(old, selections, before, after, strict=True):
        wanted = every.take(indices, axis).astype(np.float64)
        rounding = tensor.quantization.scale if tensor.quantization else 0
        slack = 1 if tensor.is_quantized else _FLOAT_NOISE * np.abs(np.nan_to_num(wanted)).max() + rounding
        if given.shape != wanted.shape or not np.allclose(given, wanted, atol=slack, equal_nan=True):
            raise ToolError(
                f"Removing classes changed the values of those that are kept, in {tensor.name}.",
                "Build without --classes, and please report this.",
            )


def _notices(
    result: Narrowed, dataset: Dataset, boxes: BoxDecoder | None, kept: Sequence[int], count: int
) -> Iterator[Notice]:
    names = [dataset.class_names[at] if at < len(dataset.class_names) else at for at in kept]
    start = f"{len(kept)} of {count} classes are kept, numbered from 0: {few(names, 8)}."
    is_inexact = bool(result.softmaxes or (boxes and boxes.score_activation == "softmax" and len(kept) < count))
    if result.sliced:
        op = result.sliced[0]
        message = f"{start} The others stay in the weights, because {op.label} in {op.origin} needs them all."
        remedy = "They are sliced off after it, which is exact and saves little time."
        yield Notice(code="classes_sliced", message=message, remedy=remedy)
    else:
        same = "" if is_inexact else ", and the kept scores are unchanged"
        message = f"{start} The others are removed from the weights{same}."
        yield Notice(code="classes_kept", message=message, level="info")
    if is_inexact:
        message = (
            "--classes is not exact here: the softmax now sums to 1 over the kept classes. Their order is unchanged, "
            "but their scores are higher, and what belongs to a removed class is given to a kept one."
        )
        remedy = "Accuracy is compared with a source that does the same. Check any threshold on the scores again."
        yield Notice(code="classes_softmax", message=message, remedy=remedy)
    background = background_of(dataset.class_names)
    if not boxes and dataset.task == Task.SEGMENTATION and background not in kept:
        message = (
            f"Class {background}, usually the background, is removed, so every pixel gets one of the kept classes."
        )
        yield Notice(code="classes_without_background", message=message, remedy=f"Add {background} to --classes.")
