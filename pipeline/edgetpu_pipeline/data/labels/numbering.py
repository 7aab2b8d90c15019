"""Renumbers the labels' classes as the model numbers them."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edgetpu_pipeline.data.labels.class_names import read_class_names
from edgetpu_pipeline.data.labels.kinds import Boxes, FoundLabels, Label
from edgetpu_pipeline.data.text import few
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.records.base import Notice

_IMAGENET_CLASSES = 1000
_BACKGROUND_NAMES = ("background", "???", "dummy", "unlabeled", "")
_GIVE_NAMES = "Give the model's class names, in its order, with --class-names."


class UnknownOrderError(InputError):
    """The labels name their classes, and nothing says how the model numbers them."""


@dataclass(frozen=True)
class Classes:
    """What is known of the classes: `count` and `names` are the model's, `nearby` are names that lay with the data."""

    count: int | None
    names: tuple[str, ...] = ()
    nearby: tuple[str, ...] = ()
    offset: int | None = None

    @classmethod
    def of(
        cls,
        count: int | None,
        embedded: tuple[str, ...],
        file: Path | None,
        nearby: tuple[str, ...],
        offset: int | None,
    ) -> "Classes":
        names = read_class_names(file) if file else embedded
        if count and len(listed := names or nearby) == count + 1 and _plain(listed[0]) in _BACKGROUND_NAMES:
            names = listed[1:]  # They list a background that the model lacks.
        if count and names and count not in (len(names), len(names) + (1 if offset is None else offset)):
            if file:
                raise InputError(
                    f"{file} has {len(names)} class names, but the model has {count} classes.",
                    "List one name a line, for each of the model's classes, with no heading.",
                )
            names = ()
        return cls(count, names, nearby, offset)

    def offset_after(self, listed: int) -> int:
        """The stated offset; else 1 where the model has one class more than are listed, taken to be the background."""
        if self.offset is not None:
            return self.offset
        return int(listed > 0 and self.count == listed + 1)

    def shown_names(self) -> tuple[str, ...]:
        """By the model's own class index. Names that lay nearby and do not fit are another model's."""
        names = self.names or self.nearby
        if names and len(names) != self.count:
            names = _shifted(names, self.offset_after(len(names)))
        return names if self.count in (None, len(names)) else ()


def renumbered(found: FoundLabels, classes: Classes) -> tuple[tuple[str, ...], list[Label | None], list[Notice]]:
    """The model's class names, the labels in its numbering, and what had to be assumed."""
    used = sorted({number for label in found.labels for number in _classes_in(label)})
    own_names = found.names or dict(enumerate(classes.nearby))
    listed = classes.names or classes.nearby
    notices = []
    if (numbers := _by_name(found, used, own_names, listed)) is not None:
        offset = 0 if len(listed) == classes.count else classes.offset_after(len(listed))
        if unknown := [own_names.get(number, number) for number in used if number not in numbers]:
            message = f"The model has no class for {few(unknown)}, so those objects are not scored."
            notices.append(Notice(code="classes_unscored", message=message, remedy="Check the spelling of the names."))
    else:
        numbers, listed = _by_position(found, used, classes, notices)
        offset = classes.offset_after(_classes_labelled(used, len(own_names or listed), classes.count))
    if offset and classes.offset is None:
        message = f"The model has {classes.count} classes, one more than the labels, so class 0 is taken as background."
        remedy = "If the extra class is the last one, pass --label-offset 0."
        notices.append(Notice(code="label_offset_assumed", message=message, remedy=remedy, level="info"))
    numbers = {old: new + offset for old, new in numbers.items()}
    _check_range(found, [numbers[number] for number in used if number in numbers], classes.count)
    names = listed if len(listed) == classes.count or not listed else _shifted(listed, offset)
    return names, [_with_numbers(label, numbers) for label in found.labels], notices


def _by_name(
    found: FoundLabels, used: Sequence[int], own_names: Mapping[int, str], listed: Sequence[str]
) -> dict[int, int] | None:
    """None where names cannot decide."""
    if not own_names or not listed or list(own_names.items()) == list(enumerate(listed)):
        return None
    # A full name beats a part of another, and an earlier class a later one.
    known = {alias: number for number, name in reversed(list(enumerate(listed))) for alias in _aliases(name)}
    known |= {_plain(name): number for number, name in reversed(list(enumerate(listed)))}
    numbers = {number: known[name] for number in used if (name := _plain(own_names.get(number, "?"))) in known}
    if len(numbers) == len(used):
        return numbers
    if found.numbered and (len(own_names) == len(listed) or not numbers):
        return None  # The same classes, spelled another way.
    if found.task == "detection" and numbers:
        return numbers
    unknown = [own_names.get(number, number) for number in used if number not in numbers]
    raise UnknownOrderError(
        f"The labels in {found.origin} have classes that the class names lack: {few(unknown)}.",
        f"Spell them as the class names do: {few(listed)}.",
    )


def _by_position(
    found: FoundLabels, used: Sequence[int], classes: Classes, notices: list[Notice]
) -> tuple[dict[int, int], tuple[str, ...]]:
    """Each class's place among the labels' classes, and names in that order."""
    listed = classes.names or classes.nearby
    if not found.names:
        return {number: number for number in used}, listed
    ids = sorted(found.names)
    if not found.numbered and not listed:
        if classes.count not in (None, len(ids) + (classes.offset or 0)):
            cause = f"{found.origin} names {len(ids)} class(es), but the model has {classes.count}."
            raise UnknownOrderError(cause, _GIVE_NAMES)
        message = f"The model's classes are taken to be in sorted order: {few(found.names[number] for number in ids)}."
        notices.append(Notice(code="class_order_assumed", message=message, remedy=_GIVE_NAMES, level="info"))
    # COCO's ids run from 1 to 90 with gaps. Some models close the gaps, and others keep them.
    keeps_gaps = ids[-1] == (classes.count or len(listed)) > len(ids)
    numbers = {number: number - 1 if keeps_gaps else place for place, number in enumerate(ids)}
    by_place = {place: found.names[number] for number, place in numbers.items()}
    return numbers, listed or tuple(by_place.get(place, "") for place in range(max(by_place) + 1))


def _classes_labelled(used: Sequence[int], listed: int, count: int | None) -> int:
    """Where no list says, only ImageNet is common enough to be known by its numbers: 0 to 999, for 1001 outputs."""
    fits_imagenet = count == _IMAGENET_CLASSES + 1 and max(used, default=0) < _IMAGENET_CLASSES
    return _IMAGENET_CLASSES if fits_imagenet and (0 in used or not listed) else listed


def _check_range(found: FoundLabels, numbers: Sequence[int], count: int | None) -> None:
    if wrong := [number for number in numbers if number < 0 or (count and number >= count)]:
        has = f"0 to {count - 1}" if count else "0 and up"
        raise InputError(
            f"{found.origin} gives the class {wrong[-1]}, but the model's classes are {has}.",
            "Check that these labels are this model's. If they count from 1, pass --label-offset=-1.",
        )


def _classes_in(label: Label | None) -> list[int]:
    if isinstance(label, Boxes):
        return [box.category for box in label.objects]
    return [label] if isinstance(label, int) else []


def _with_numbers(label: Label | None, numbers: Mapping[int, int]) -> Label | None:
    if isinstance(label, Boxes):
        known = (box._replace(category=numbers[box.category]) for box in label.objects if box.category in numbers)
        return replace(label, objects=tuple(known))
    return numbers[label] if isinstance(label, int) else label


def _shifted(names: Sequence[str], offset: int) -> tuple[str, ...]:
    return ("background",) * offset + tuple(names[max(0, -offset) :])


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").split()).casefold()


def _aliases(name: str) -> list[str]:
    """`n01440764 tench, Tinca tinca` goes by its id, and by each of its names."""
    return [_plain(alias) for alias in re.split(r",|(?<=^n\d{8})\s", name) if alias.strip()]
