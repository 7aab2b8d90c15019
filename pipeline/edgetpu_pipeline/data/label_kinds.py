"""The kinds of label that a sample can have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgetpu_pipeline.data.parts import ArrayRow
from edgetpu_pipeline.records.base import Task


class RunLengths(NamedTuple):
    """A mask, column by column, as the lengths of runs that are outside and inside it in turn."""

    height: int
    width: int
    runs: tuple[int, ...]


class Shape(NamedTuple):
    """What labels say of an object beyond its box, in the box's units."""

    keypoints: tuple[float, ...] = ()  # x, y and visibility of each, which is 0 if it is not labelled.
    polygons: tuple[tuple[float, ...], ...] = ()  # x and y of each corner.
    run_lengths: RunLengths | None = None


class LabelledBox(NamedTuple):
    category: int
    left: float
    top: float
    right: float
    bottom: float
    area: float | None = None  # Of the object itself, in pixels, where the labels give it.
    crowd: bool = False
    difficult: bool = False
    shape: Shape | None = None


@dataclass(frozen=True, slots=True)
class Boxes:
    """The objects in one picture. Corners are in its pixels, or else in shares of its width and height."""

    objects: tuple[LabelledBox, ...]
    in_pixels: bool

    def corners(self, size: tuple[int, int]) -> np.ndarray:
        """Return rows of left, top, right, bottom, in the pixels of a picture of that width and height."""
        stored = np.array([(box.left, box.top, box.right, box.bottom) for box in self.objects]).reshape(-1, 4)
        return stored if self.in_pixels else stored * (*size, *size)


@dataclass(frozen=True, slots=True)
class Mask:
    """A class for each pixel, or a regression's value for each, which is read only when it is needed."""

    stored: Path | ArrayRow
    digest: str = ""
    renumbering: tuple[int, ...] = ()  # After --classes: what each of the source's classes has become.


# A class, by the model's own index; the values that a regression should give; boxes; or a mask.
Label = int | tuple[float, ...] | Boxes | Mask


@dataclass(frozen=True)
class FoundLabels:
    """A label, or None, for each sample of a listing. Classes are still numbered as the labels number them."""

    task: Task
    origin: Path
    labels: Sequence[Label | None]
    names: Mapping[int, str] = field(default_factory=dict)
    numbered: bool = True  # False where the labels only name their classes, which were then numbered in sorted order.
    form: str = ""  # For the user, such as "COCO JSON".
    files: Sequence[Path] = ()  # Where each sample has its own.


def numbered_by_name(names: Sequence[str | None]) -> tuple[dict[str, int], dict[int, str]]:
    """Number the names in sorted order, as Keras and torchvision do. Return the mapping in both directions."""
    ordered = dict(enumerate(sorted({name for name in names if name is not None})))
    return {name: number for number, name in ordered.items()}, ordered


def named_labels(names: Sequence[str | None], origin: Path) -> FoundLabels:
    """Make class labels from each sample's class name."""
    numbers, by_number = numbered_by_name(names)
    labels = [None if name is None else numbers[name] for name in names]
    return FoundLabels(Task.CLASSIFICATION, origin, labels, by_number, numbered=False)


def named_boxes(
    objects: Sequence[Sequence[tuple[str, LabelledBox]] | None], origin: Path, order: Sequence[str] = ()
) -> FoundLabels:
    """Make labels from each sample's class names and boxes in pixels. `order` lists the classes, if the file does."""
    used = sorted({name for found in objects for name, _ in found or ()})
    numbers = {name: number for number, name in enumerate(dict.fromkeys([*order, *used]))}
    labels: list[Label | None] = [
        None if found is None else Boxes(tuple(box._replace(category=numbers[name]) for name, box in found), True)
        for found in objects
    ]
    return FoundLabels(Task.DETECTION, origin, labels, dict(enumerate(numbers)), numbered=bool(order))


def label_digest(label: Label | None) -> str:
    # Plain boxes keep the digest that baselines have stored for them.
    return label.digest if isinstance(label, Mask) else repr(label).replace(", shape=None", "")
