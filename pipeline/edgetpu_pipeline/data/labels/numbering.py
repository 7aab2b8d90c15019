"""Renumbers the labels' classes as the model numbers them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from edgetpu_pipeline.data.label_kinds import Boxes, FoundLabels, Label
from edgetpu_pipeline.data.labels.classes import IMAGENET_CLASSES, Classes, is_placeholder, plain
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.records.base import Notice, Task
from edgetpu_pipeline.support.wording import few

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
    notices: list[Notice] = []
    _check_names_fit(found, own_names, classes, used)
    if (numbers := _by_name(found, used, own_names, listed, notices)) is not None:
        offset = 0 if len(listed) == classes.count else classes.offset_after(len(listed))
        if unknown := [own_names.get(number, number) for number in used if number not in numbers]:
            message = f"The model has no class for {few(unknown)}, so those objects are not scored."
            notices.append(Notice(code="classes_unscored", message=message, remedy="Check the spelling of the names."))
    else:
        numbers, listed = _by_position(found, used, classes, notices)
        offset = classes.offset_after(_classes_labelled(used, len(own_names or listed), classes.count))
    notices += classes.background_notices(offset)
    numbers = {old: new + offset for old, new in numbers.items()}
    _check_range(found, [numbers[number] for number in used if number in numbers], classes.count)
    return classes.by_index(listed, offset), [_with_numbers(label, numbers) for label in found.labels], notices


def mask_order_notices(classes: Classes) -> Iterator[Notice]:
    """A mask's values are scored as they are, so its data set has to number the classes as the model does."""
    known, offset = _numbers_by_name(classes.names), classes.offset or 0
    if moved := [
        name
        for place, name in enumerate(classes.nearby)
        if known.get(plain(name), place) not in (place, place + offset)
    ]:
        message = f"The data set and the model number these classes differently: {few(moved)}."
        remedy = "Save the masks with the model's numbers. They are scored as they are."
        yield Notice(code="class_order_differs", message=message, remedy=remedy)


def _check_names_fit(found: FoundLabels, own_names: Mapping[int, str], classes: Classes, used: Sequence[int]) -> None:
    """Without the model's own names, the data set's have to be all of its classes. Two of 80 may be any two."""
    named, count = len(classes.nearby or own_names), classes.count
    if classes.names or not named or count is None or count in (named, named + classes.offset_after(named)):
        return
    if not found.names and max(used, default=0) > named:
        return  # The labels' numbers are not places in that list.
    keeps_gaps = not classes.nearby and found.numbered and max(own_names) == count
    if keeps_gaps or (not found.names and _keeps_coco_gaps(found, used, classes)):
        return
    names = few(classes.nearby or sorted(own_names.values(), key=plain), 8)
    raise OtherClassesError(
        f"The model has {count} classes, but the data set in {found.origin} names {named}: {names}.", _GIVE_NAMES
    )


def _by_name(
    found: FoundLabels, used: Sequence[int], own_names: Mapping[int, str], listed: Sequence[str], notices: list[Notice]
) -> dict[int, int] | None:
    """Match the classes by name. Return None if they go by position."""
    if not own_names or not listed or list(own_names.items()) == list(enumerate(listed)):
        return None
    known = _numbers_by_name(listed)
    matches = {old: known.get(name, known.get(plain(name))) for old, name in own_names.items()}
    numbers = {old: new for old, new in matches.items() if new is not None}
    if numbers.keys() >= set(used):
        return {old: numbers[old] for old in used}
    if found.numbered and (respelled := _respelled(own_names, listed, numbers)):
        pairs = few(f"{own_names[old]} is {listed[new]}" for old, new in respelled.items())
        message = f"Some names of the labels are not the model's, so their places decide: {pairs}."
        notices.append(Notice(code="class_names_differ", message=message, remedy="Check that, or spell them alike."))
        numbers |= respelled
        if numbers.keys() >= set(used):
            return numbers
    if found.task == Task.DETECTION and numbers.keys() & set(used):
        return numbers
    unknown = [own_names.get(number, number) for number in used if number not in numbers]
    raise OtherClassesError(
        f"The labels in {found.origin} have classes that the class names lack: {few(unknown)}.",
        f"Spell them as the class names do: {few(listed)}.",
    )


def _respelled(own_names: Mapping[int, str], listed: Sequence[str], numbers: Mapping[int, int]) -> dict[int, int]:
    """Pair the names that did not match, if both lists hold the same classes: in one order, or with one left over."""
    places = list(range(len(listed)))
    if len(own_names) == len(_COCO_PLACES) and len(listed) == _COCO_IDS:
        places = _COCO_PLACES
    elif len(own_names) != len(listed):
        places = [place for place in places if not is_placeholder(listed[place])]
    if len(places) != len(own_names):
        return {}
    in_order = dict(zip(sorted(own_names), places, strict=True))
    unmatched, free = [old for old in in_order if old not in numbers], sorted(set(places) - set(numbers.values()))
    if all(in_order[old] == new for old, new in numbers.items()) or len(unmatched) == len(free) == 1:
        return dict(zip(unmatched, free, strict=True))
    return {}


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
    if not listed:
        if not found.numbered and classes.count not in (None, len(ids) + (classes.offset or 0)):
            found_names = few(sorted(found.names.values(), key=plain), 8)
            cause = f"The model has {classes.count} classes, but {found.origin} names {len(ids)}: {found_names}."
            raise OtherClassesError(cause, _GIVE_NAMES)
        order = "the labels' order" if found.numbered else "sorted order"
        message = f"The model's classes are taken to be in {order}: {few(found.names[number] for number in ids)}."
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
    fits_imagenet = count == IMAGENET_CLASSES + 1 and max(used, default=0) < IMAGENET_CLASSES
    return IMAGENET_CLASSES if fits_imagenet and (0 in used or not listed) else listed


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
