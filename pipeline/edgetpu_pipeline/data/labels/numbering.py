"""Renumbers the labels' classes as the model numbers them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from edgetpu_pipeline.data.label_kinds import Boxes, FoundLabels, Label
from edgetpu_pipeline.data.labels.classes import Classes, plain
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.records.base import Notice, Task
from edgetpu_pipeline.support.wording import few

_IMAGENET_CLASSES = 1000
# COCO's 80 classes have ids from 1 to 90. YOLO closes the gaps, and SSD keeps them.
_COCO_IDS = 90
_COCO_PLACES = [number - 1 for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
_GIVE_NAMES = "Give the model's class names, in its order, with --class-names."


class OtherClassesError(InputError):
    """The labels' classes are not the model's, or nothing says how they correspond."""


def renumbered(found: FoundLabels, classes: Classes) -> tuple[tuple[str, ...], list[Label | None], list[Notice]]:
    """Return the model's class names, the labels in its numbering, and what had to be assumed."""
    used = sorted({number for label in found.labels for number in _classes_in(label)})
    own_names = found.names or dict(enumerate(classes.nearby))
    listed = classes.listed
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
    return classes.by_index(listed, offset), [_with_numbers(label, numbers) for label in found.labels], notices


def _by_name(
    found: FoundLabels, used: Sequence[int], own_names: Mapping[int, str], listed: Sequence[str]
) -> dict[int, int] | None:
    """Match the classes by name. Return None if the names cannot decide."""
    if not own_names or not listed or list(own_names.items()) == list(enumerate(listed)):
        return None
    known = _numbers_by_name(listed)
    found_numbers = {
        old: known.get(own_names[old], known.get(plain(own_names[old]))) for old in used if old in own_names
    }
    numbers = {old: new for old, new in found_numbers.items() if new is not None}
    if len(numbers) == len(used):
        return numbers
    if found.numbered and (len(own_names) == len(listed) or not numbers):
        return None  # The same classes, spelled another way.
    if found.task == Task.DETECTION and numbers:
        return numbers
    unknown = [own_names.get(number, number) for number in used if number not in numbers]
    raise OtherClassesError(
        f"The labels in {found.origin} have classes that the class names lack: {few(unknown)}.",
        f"Spell them as the class names do: {few(listed)}.",
    )


def _by_position(
    found: FoundLabels, used: Sequence[int], classes: Classes, notices: list[Notice]
) -> tuple[dict[int, int], tuple[str, ...]]:
    """Return each class's place among the labels' classes, and names in that order."""
    listed = classes.listed
    if not found.names and _keeps_coco_gaps(found, used, classes):
        message = "The model has 90 classes and the labels 80, so it is taken to keep the gaps in COCO's ids."
        notices.append(Notice(code="class_order_assumed", message=message, remedy=_GIVE_NAMES, level="info"))
        by_place = dict(zip(_COCO_PLACES, classes.nearby, strict=True))
        names = classes.names or tuple(by_place.get(place, "") for place in range(_COCO_IDS))
        return {number: _COCO_PLACES[number] for number in used}, names
    if not found.names:
        return {number: number for number in used}, listed
    ids = sorted(found.names)
    if not found.numbered and not listed:
        if classes.count not in (None, len(ids) + (classes.offset or 0)):
            found_names = few(sorted(found.names.values(), key=plain), 8)
            cause = f"The model has {classes.count} classes, but {found.origin} names {len(ids)}: {found_names}."
            raise OtherClassesError(cause, _GIVE_NAMES)
        message = f"The model's classes are taken to be in sorted order: {few(found.names[number] for number in ids)}."
        notices.append(Notice(code="class_order_assumed", message=message, remedy=_GIVE_NAMES, level="info"))
    keeps_gaps = ids[-1] == (classes.count or len(listed)) > len(ids)
    numbers = {number: number - 1 if keeps_gaps else place for place, number in enumerate(ids)}
    by_place = {place: found.names[number] for number, place in numbers.items()}
    return numbers, listed or tuple(by_place.get(place, "") for place in range(max(by_place) + 1))


def _keeps_coco_gaps(found: FoundLabels, used: Sequence[int], classes: Classes) -> bool:
    labels_fit = len(classes.nearby) == len(_COCO_PLACES) and all(0 <= number < len(_COCO_PLACES) for number in used)
    return found.task == Task.DETECTION and classes.count == _COCO_IDS and labels_fit


def _classes_labelled(used: Sequence[int], listed: int, count: int | None) -> int:
    """Count the labels' classes. Without a list of names, only ImageNet's 0 to 999 for 1001 outputs is known."""
    fits_imagenet = count == _IMAGENET_CLASSES + 1 and max(used, default=0) < _IMAGENET_CLASSES
    return _IMAGENET_CLASSES if fits_imagenet and (0 in used or not listed) else listed


def _check_range(found: FoundLabels, numbers: Sequence[int], count: int | None) -> None:
    if wrong := [number for number in numbers if number < 0 or (count and number >= count)]:
        has = f"0 to {count - 1}" if count else "0 and up"
        raise OtherClassesError(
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


def _numbers_by_name(names: Sequence[str]) -> dict[str, int]:
    """Index names as written first, since `a` and `A` may differ. `n01440764 tench, Tinca` also matches by part."""
    known: dict[str, int] = {}
    for number, name in enumerate(names):
        known.setdefault(name, number)
    for number, name in enumerate(names):
        known.setdefault(plain(name), number)
    for number, name in enumerate(names):
        for alias in re.split(r",|(?<=^n\d{8})\s", name):
            known.setdefault(plain(alias), number)
    return known
