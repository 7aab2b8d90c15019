"""What a model's outputs look like, which says what its task may be and which labels can score it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from flatbuffers import flexbuffers

from edgetpu_pipeline.data.inputs import InputSpec, plain_name
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.kinds import DETECTION_POSTPROCESS, KEEPING_VALUES
from edgetpu_pipeline.records.base import Task
from edgetpu_pipeline.records.preprocessing import Preprocessing

_KEEP_MEANING = {*KEEPING_VALUES, "CAST", "RESIZE_BILINEAR"}
_FORMS: dict[str, str] = {Task.CLASSIFICATION: "vector", Task.SEGMENTATION: "map"}


@dataclass(frozen=True)
class Head:
    """One output. A map covers the image, and is dense if it is at least half as fine."""

    index: int
    name: str
    form: Literal["vector", "map", "other"]
    channels: int
    channels_first: bool = False
    dense: bool = False
    ending: str = ""  # The kind of the last operator that computes anything.
    decided: bool = False  # It holds class numbers, not scores.

    @property
    def classes(self) -> int | None:
        """The number of classes. A single score is a binary classifier, with two."""
        return max(self.channels, 2) if self.channels else None

    @property
    def gives_classes(self) -> bool:
        return self.decided or self.ending == "SOFTMAX" or (self.ending == "LOGISTIC" and self.channels == 1)


def describe_heads(graph: Graph, inputs: Sequence[InputSpec], only: str | None = None) -> tuple[Head, ...]:
    image = next((spec for spec in inputs if spec.image), None)
    heads = tuple(_head(graph, index, image) for index in range(len(graph.outputs)))
    return heads if only is None else heads_named(heads, only, "`evaluate.output`")


def heads_named(heads: Sequence[Head], name: str, setting: str) -> tuple[Head, ...]:
    if named := tuple(head for head in heads if plain_name(head.name) == plain_name(name)):
        return named
    raise InputError(
        f"{setting} is {name!r}, which is no output of the model.",
        f"Its outputs are: {', '.join(head.name for head in heads)}.",
    )


def check_logits(heads: Sequence[Head], names: Sequence[str]) -> None:
    """Refuse a name in --logits that is no output, or one that cannot hold logits."""
    for head in (head for name in names for head in heads_named(heads, name, "--logits")):
        if head.decided or head.ending in ("LOGISTIC", "SOFTMAX"):
            holds = "class numbers" if head.decided else "probabilities"
            raise InputError(f"--logits names {head.name}, but that output holds {holds} already.", "Leave it out.")


def possible_tasks(heads: Sequence[Head]) -> tuple[Task, ...]:
    """Return the tasks whose labels could score these outputs, the likeliest first."""
    if any(head.ending == DETECTION_POSTPROCESS for head in heads):
        return (Task.DETECTION,)
    tasks = [Task.DETECTION] if any(head.form != "vector" and not head.dense for head in heads) else []
    if any(head.form == "map" for head in heads):
        tasks.insert(0 if len(heads) == 1 else len(tasks), Task.SEGMENTATION)
    if any(head.form == "vector" for head in heads):
        tasks.append(Task.CLASSIFICATION)
    return (*tasks, Task.REGRESSION)


def task_without_labels(heads: Sequence[Head], has_class_names: bool) -> Task:
    if any(head.ending == DETECTION_POSTPROCESS for head in heads):
        return Task.DETECTION
    if len(heads) == 1 and heads[0].form == "vector" and (heads[0].gives_classes or has_class_names):
        return Task.CLASSIFICATION
    # One or three plain channels may as well be a depth map or a picture.
    if len(heads) == 1 and heads[0].dense and (heads[0].gives_classes or heads[0].channels not in (1, 3)):
        return Task.SEGMENTATION
    return Task.OTHER


def head_for(task: str, heads: Sequence[Head]) -> Head | None:
    """Return the output that the task's labels describe, or None for a detector, which may need several."""
    if task not in _FORMS:
        return heads[0] if task == Task.REGRESSION else None
    fitting = [head for head in heads if head.form == _FORMS[task]]
    if not fitting:
        wanted = "one score for each class" if task == Task.CLASSIFICATION else "a map over the image"
        raise InputError(f"The task is {task}, but no output of the model is {wanted}.", "Check --task and the labels.")
    return max(fitting, key=lambda head: (head.dense, head.gives_classes))


def _head(graph: Graph, index: int, image: InputSpec | None) -> Head:
    tensor = graph.outputs[index]
    last = last_operator(graph, tensor)
    name, ending = graph.public_name(tensor), last.label if last else ""
    if ending == DETECTION_POSTPROCESS:
        return Head(index, name, "other", _post_processed_classes(last), ending=ending)
    decided = not tensor.is_float and not tensor.is_quantized
    form, channels, channels_first, side = _form(tensor.shape, image)
    if decided:
        channels = _chosen_among(last)
    dense = bool(image and image.image and 2 * side >= image.image.height)
    return Head(index, name, form, channels, channels_first, dense, ending, decided)


def _form(shape: tuple[int, ...], spec: InputSpec | None) -> tuple[Literal["vector", "map", "other"], int, bool, int]:
    """Return the form, the number of channels, whether they come first, and a map's height."""
    sizes = shape[1:] if len(shape) > 1 else shape
    if sum(size > 1 for size in sizes) <= 1:
        return "vector", max(sizes, default=1), False, 0
    if spec and spec.image and len(sizes) in (2, 3):
        for first in (spec.channels_first, not spec.channels_first):
            height, width = sizes[-2:] if first else sizes[:2]
            if _covers(height, width, spec.image):
                channels = 1 if len(sizes) == 2 else sizes[0 if first else 2]
                return "map", channels, first and len(sizes) == 3, height
    return "other", 0, False, 0


def _covers(height: int, width: int, image: Preprocessing) -> bool:
    """Tell whether a feature map has the image's aspect ratio, allowing for rounding by strides and padding."""
    return min(height, width) > 1 and abs(width - height * image.width / image.height) <= max(0.9, 0.1 * width)


def last_operator(graph: Graph, tensor: Tensor) -> Operator | None:
    op = graph.producer(tensor)
    while op and op.kind in _KEEP_MEANING:
        op = graph.producer(op.input(0))
    return op


def _chosen_among(op: Operator | None) -> int:
    if op is None or op.kind != "ARG_MAX" or not op.input(1).is_constant:
        return 0
    return op.input(0).shape[int(op.input(1).values.flat[0])]


def _post_processed_classes(op: Operator | None) -> int:
    """Count the classes of a detection post-process. Its scores usually have one more column, for the background."""
    if not (op and op.input(1).shape):
        return 0
    columns = op.input(1).shape[-1]
    with suppress(Exception):  # The decoder of damaged options may raise anything. The interpreter names the fault.
        if flexbuffers.GetRoot(op.custom_options).AsMap["num_classes"].AsInt == columns:
            return columns
    return columns - 1
