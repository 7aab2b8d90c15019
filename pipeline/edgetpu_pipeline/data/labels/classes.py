"""What is known of a model's classes: how many there are, their names, and whether the first is a background."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.support.files import readable

IMAGENET_CLASSES = 1000

_PLACEHOLDERS = ("background", "???", "dummy", "unlabeled", "n/a", "")


@dataclass(frozen=True)
class Classes:
    """`count` and `names` are the model's, `nearby` are names that lay with the data, and `offset` is as stated."""

    count: int | None
    names: tuple[str, ...] = ()
    nearby: tuple[str, ...] = ()
    offset: int | None = None

    @property
    def listed(self) -> tuple[str, ...]:
        return self.names or self.nearby

    def checked(self, names_file: Path | None) -> "Classes":
        """Names that do not fit the model are an error if the user gave them. Those inside a model are dropped."""
        if self.count is None:
            return self
        if len(self.listed) == self.count + 1 and is_placeholder(self.listed[0]):
            return replace(self, names=self.listed[1:])  # They list a background that the model lacks.
        if not self.names or self.count in (len(self.names), len(self.names) + self.offset_after(len(self.names))):
            return self
        if names_file:
            raise InputError(
                f"{names_file} has {len(self.names)} class names, but the model has {self.count} classes.",
                "List one name a line, for each of the model's classes, with no heading.",
            )
        return replace(self, names=())

    def offset_after(self, listed: int) -> int:
        """Return the stated offset. Without one, return 1 if the model has one extra class, for the background."""
        if self.offset is not None:
            return self.offset
        return int(listed > 0 and self.count == listed + 1)

    def background_notices(self, offset: int) -> list[Notice]:
        """A forgotten name looks just like a background class, which only ImageNet's models are known to have."""
        if not offset or self.offset is not None:
            return []
        message = f"The model has {self.count} classes, one more than are named, so class 0 is taken as background."
        remedy = "If a name is missing, or the background comes last, list every class. --label-offset 1 confirms this."
        is_usual = self.count == IMAGENET_CLASSES + 1
        return [
            Notice(code="label_offset_assumed", message=message, remedy=remedy, level="info" if is_usual else "warning")
        ]

    def by_index(self, names: Sequence[str], offset: int | None = None) -> tuple[str, ...]:
        """Return the names by the model's class index, or none if their number does not fit the model."""
        if names and len(names) != self.count:
            offset = self.offset_after(len(names)) if offset is None else offset
            names = ("background",) * offset + tuple(names[max(0, -offset) :])
        return tuple(map(readable, names)) if self.count in (None, len(names)) else ()


def is_placeholder(name: str) -> bool:
    """Tell whether a name stands for the background, or for a number that no class has."""
    return plain(name) in _PLACEHOLDERS


def tidy(name: str) -> str:
    """Normalize the accents and spaces in a class name, for display."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def plain(name: str) -> str:
    """Normalize the case, accents and spaces in a class name, for matching."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").replace("-", " ").split()).casefold()
