"""Gives a listing's samples their labels, in the model's own numbering, and settles the task."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgetpu_pipeline.data.heads import Head, head_for, task_without_labels
from edgetpu_pipeline.data.label_kinds import FoundLabels, Label
from edgetpu_pipeline.data.labels.class_names import (
    embedded_class_names,
    may_be_class_names,
    nearby_class_names,
    read_class_names,
)
from edgetpu_pipeline.data.labels.classes import Classes
from edgetpu_pipeline.data.labels.discovery import LabelSearch
from edgetpu_pipeline.data.labels.numbering import OtherClassesError, renumbered
from edgetpu_pipeline.data.labels.places import enclosing
from edgetpu_pipeline.data.listing import Listing
from edgetpu_pipeline.data.splits import YAML_SUFFIXES
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.recipe.data import DataSection
from edgetpu_pipeline.records.base import Notice, Task


@dataclass(frozen=True)
class Labelling:
    """`labels` has an item for each of the listing's samples, or none at all."""

    task: str
    class_names: tuple[str, ...]
    labels: Sequence[Label | None] = ()
    notices: Sequence[Notice] = ()


def label_samples(
    listing: Listing | None, evaluates: bool, recipe: Recipe, graph: Graph, heads: Sequence[Head], scratch: Path
) -> Labelling:
    """`evaluates` says that the listing is an evaluation set, and not one of which a share may be set aside."""
    data = recipe.data
    names_file, found = data.class_names, None
    if listing:
        stated_names = read_class_names(names_file) if names_file else ()
        stated_task = None if recipe.task == Task.OTHER else recipe.task
        columns = data.label_columns
        search = LabelSearch(listing, heads, stated_task, columns, stated_names, evaluates, scratch, names_file)
        found, names_file = _found(search, data)
    plain_task = recipe.task or task_without_labels(heads, has_class_names=names_file is not None)
    task = found.task if found else plain_task
    if task == Task.REGRESSION:
        return Labelling(task, (), found.labels if found else ())
    nearby = nearby_class_names(_name_folders(listing, found, data), found) if listing else ()
    names = read_class_names(names_file) if names_file else embedded_class_names(graph)
    classes = Classes(_class_count(task, heads), names, nearby, data.label_offset).checked(names_file)
    if found is None or task == Task.SEGMENTATION:
        return Labelling(task, classes.by_index(classes.listed), found.labels if found else ())
    try:
        return Labelling(task, *renumbered(found, classes))
    except OtherClassesError as error:
        # Pictures may be given only to calibrate, and sub-folders may be cameras or days.
        are_folders = task == Task.CLASSIFICATION and found.origin.is_dir()
        if data.labels or (data.evaluation and (names_file or not are_folders)):
            raise
        outcome = "The sub-folders are not taken as labels." if are_folders else "The labels are not used."
        notice = Notice(
            code="labels_not_used",
            message=f"{outcome} {error.cause}",
            remedy=error.remedy,
            level="info" if are_folders and not (data.evaluation or names_file) else "warning",
        )
        return Labelling(plain_task, classes.by_index(classes.names), notices=[notice])


def _found(search: LabelSearch, data: DataSection) -> tuple[FoundLabels | None, Path | None]:
    """Return the labels, and the file of class names."""
    path = data.labels
    if path is None:
        return search.nearby(), data.class_names
    if path.suffix.lower() not in YAML_SUFFIXES and (found := search.at(path)):
        return found, data.class_names
    # Many call a list of class names the label file. That is what it is, if the samples have labels of their own.
    if path.is_file() and may_be_class_names(path) and (found := search.nearby()):
        return found, data.class_names or path
    raise InputError(
        f"{path} labels none of the samples in {search.listing.origin} in a way that suits this model.",
        f"Labels name their sample, as in {search.names[0]}. A list of class names goes with --class-names.",
    )


def _class_count(task: str, heads: Sequence[Head]) -> int | None:
    """Only the decoder can count most detectors' classes."""
    if task == Task.DETECTION:
        return next((head.channels for head in heads if head.form == "other" and head.channels), None)
    head = head_for(task, heads)
    return head.classes if head else None


def _name_folders(listing: Listing, found: FoundLabels | None, data: DataSection) -> list[Path]:
    origins = (listing.origin, found.origin if found else None, data.evaluation or data.calibration)
    folders = [origin if origin.is_dir() else origin.parent for origin in origins if origin and origin.exists()]
    return list(dict.fromkeys(outer for folder in folders for outer in enclosing(folder)))
