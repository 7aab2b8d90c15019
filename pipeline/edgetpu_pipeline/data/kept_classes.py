"""Reads `--classes`, and renumbers a data set for the classes that are kept."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.data.label_kinds import Boxes, Label, Mask
from edgetpu_pipeline.data.labels.classes import is_placeholder, plain
from edgetpu_pipeline.data.labels.masks import IGNORED
from edgetpu_pipeline.data.samples import Samples
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.support.wording import counted, few

_CODE = "labels_of_removed_classes"


def class_numbers(asked: Sequence[str], names: Sequence[str], count: int) -> tuple[int, ...]:
    numbers = [_class_number(item, names[:count], count) for item in asked]
    for at, number in enumerate(numbers):
        if number in numbers[:at]:
            first = asked[numbers.index(number)]
            raise InputError(f"--classes has class {number} twice: {first!r} and {asked[at]!r}.", "Give it once.")
    return tuple(numbers)


def _class_number(item: str, names: Sequence[str], count: int) -> int:
    # ImageNet's names list their synonyms with commas, which --classes cannot hold.
    synonyms = [[plain(synonym) for synonym in (name, *name.split(","))] for name in names]
    named = [at for at, name in enumerate(names) if name == item]
    named = named or [at for at, each in enumerate(synonyms) if plain(item) in each]
    if item.isdecimal() and len(item) < 10 and int(item) < count:
        if named and int(item) not in named:
            raise InputError(
                f"--classes has {item}, which is both a class's number and the name of class {named[0]}.",
                "Give --class-names a file of names that are not numbers.",
            )
        return int(item)
    if len(named) == 1:
        return named[0]
    if named:
        raise InputError(f"Several classes are named {item!r}.", f"Give --classes the number of one: {few(named)}.")
    numbers = f"numbers from 0 to {count - 1}"
    if not names:
        raise InputError(
            f"--classes has {item!r}, and the model's {count} classes have no names.",
            f"Give {numbers}, or the names with --class-names.",
        )
    close = get_close_matches(plain(item), [synonym for each in synonyms for synonym in each], 1)
    guess = f"Did you mean {close[0]!r}? " if close else ""
    raise InputError(f"The model has no class {item!r}.", f"{guess}Give {numbers}, or names: {few(names, 8)}.")


def background_of(names: Sequence[str]) -> int:
    """A segmenter's class for all else. Unless one is named so, it is the first."""
    return next((at for at, name in enumerate(names) if is_placeholder(name)), 0)


def with_kept_classes(dataset: Dataset, kept: Sequence[int], count: int) -> Dataset:
    """Boxes of other classes go, and so do a classifier's samples of them. In masks they become background."""
    names = dataset.class_names
    numbers = {old: new for new, old in enumerate(kept)}
    has_background = not names or is_placeholder(names[background_of(names)])
    others = numbers.get(background_of(names), IGNORED) if has_background else IGNORED
    in_masks = tuple(numbers.get(old, others) for old in range(count))

    def renumbered(label: Label | None) -> Label | None:
        if isinstance(label, Boxes):
            objects = (box._replace(category=numbers[box.category]) for box in label.objects if box.category in numbers)
            return replace(label, objects=tuple(objects))
        if isinstance(label, Mask):
            return replace(label, renumbering=in_masks)
        return numbers.get(label) if isinstance(label, int) else label

    def relabelled(samples: Samples) -> Samples:
        return replace(samples, entries=tuple(replace(each, label=renumbered(each.label)) for each in samples.entries))

    evaluation, notices = _worth_scoring(dataset.evaluation, kept) if dataset.evaluation else (None, ())
    return replace(
        dataset,
        calibration=dataset.calibration and relabelled(dataset.calibration),
        evaluation=evaluation and relabelled(evaluation),
        class_names=tuple(names[old] if old < len(names) else f"class {old}" for old in kept),
        head=dataset.head and replace(dataset.head, channels=len(kept)),
        notices=(*dataset.notices, *notices),
    )


def _worth_scoring(samples: Samples, kept: Sequence[int]) -> tuple[Samples, tuple[Notice, ...]]:
    labels = [entry.label for entry in samples.entries]
    classes = {label for label in labels if isinstance(label, int)}
    classes |= {box.category for label in labels if isinstance(label, Boxes) for box in label.objects}
    if classes and classes.isdisjoint(kept):
        message = "The evaluation set has no label of a kept class, so the build is only compared with its source."
        unlabelled = replace(samples, entries=tuple(replace(entry, label=None) for entry in samples.entries))
        return unlabelled, (Notice(code=_CODE, message=message, remedy="Give --eval samples of those classes."),)
    scored = samples.subset(at for at, label in enumerate(labels) if not isinstance(label, int) or label in kept)
    if len(scored) == len(samples):
        return samples, ()
    message = f"Accuracy is measured on the {counted(len(scored), 'sample')} of the kept classes, of {len(samples):,}."
    return scored, (Notice(code=_CODE, message=message, level="info"),)
