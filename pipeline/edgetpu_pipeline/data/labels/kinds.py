"""The kinds of label that a sample can have."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from edgetpu_pipeline.data.parts import ArrayRow


class LabelledBox(NamedTuple):
    category: int
    left: float
    top: float
    right: float
    bottom: float
    area: float | None = None  # Of the object itself, in pixels, where the labels give it.
    crowd: bool = False
    difficult: bool = False


@dataclass(frozen=True, slots=True)
class Boxes:
    """The objects in one picture. Corners are in its pixels, or else in shares of its width and height."""

    objects: tuple[LabelledBox, ...]
    in_pixels: bool


@dataclass(frozen=True, slots=True)
class Mask:
    """A class for each pixel, which is read only when it is needed."""

    stored: Path | ArrayRow
    digest: str


# A class, by the model's own index; the values that a regression should give; boxes; or a mask.
Label = int | tuple[float, ...] | Boxes | Mask


def label_digest(label: Label | None) -> str:
    return label.digest if isinstance(label, Mask) else repr(label)
