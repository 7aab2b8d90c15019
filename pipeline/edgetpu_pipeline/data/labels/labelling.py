"""Gives a listing's samples their labels, in the model's own numbering, and settles the task."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edgetpu_pipeline.data.heads import Head, head_for, task_without_labels
from edgetpu_pipeline.data.labels.class_names import embedded_class_names, nearby_class_names, read_class_names
from edgetpu_pipeline.data.labels.discovery import LabelSearch
from edgetpu_pipeline.data.labels.kinds import FoundLabels, Label
from edgetpu_pipeline.data.labels.numbering import Classes, UnknownOrderError, renumbered
from edgetpu_pipeline.data.labels.places import enclosing
from edgetpu_pipeline.data.listing import Listing
from edgetpu_pipeline.data.samples import Entry
from edgetpu_pipeline.data.splits import YAML_SUFFIXES
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.base import Notice


@dataclass(frozen=True)
class Labelling:
    task: str
    class_names: tuple[str, ...]
    entries: Sequence[Entry] = ()
    notices: Sequence[Notice] = ()


def label_samples(
    listing: Listing | None, recipe: Recipe, graph: Graph, heads: Sequence[Head], scratch: Path
) -> Labelling:
    data = recipe.data
    names = read_class_names(data.class_names) if data.class_names else ()
    found = None
    if listing:
        search = LabelSearch(listing, heads, recipe.task, data.label_columns, scratch)
        is_yaml = data.labels and data.labels.suffix.lower() in YAML_SUFFIXES
        found = search.at(data.labels) if data.labels and not is_yaml else None
        if data.labels and not found:
            found, names = _beside_class_names(search, data.labels, names)
        found = found or search.nearby()
    task = found.task if found else recipe.task or task_without_labels(heads)
    head = head_for(task, heads) or heads[0]
    count = head.classes if task != "detection" else head.channels if head.form == "other" else None
    nearby = nearby_class_names(_name_folders(listing, found)) if listing and task != "regression" else ()
    classes = Classes(count or None, names or embedded_class_names(graph), nearby, data.label_offset)
    unlabelled = Labelling(recipe.task or task_without_labels(heads), _fitting_names(classes), _entries(listing))
    if not listing or not found:
        return unlabelled
    if task not in ("classification", "detection"):
        return Labelling(task, _fitting_names(classes), _entries(listing, found.labels))
    try:
        labels, class_names, notices = renumbered(found, classes)
    except UnknownOrderError as error:
        if found.origin != listing.origin or not listing.origin.is_dir() or (names and data.evaluation):
            raise
        # Sub-folders need not be classes: they may be cameras, or days.
        message = f"The sub-folders are not taken as labels. {error.cause}"
        return replace(unlabelled, notices=[Notice(code="folders_not_labels", message=message, remedy=error.remedy)])
    return Labelling(task, class_names, _entries(listing, labels), notices)


def _beside_class_names(search: LabelSearch, path: Path, names: tuple[str, ...]) -> tuple[FoundLabels, tuple[str, ...]]:
    """Many call a list of class names the label file. That is what it is, if the samples have labels of their own."""
    found = search.nearby() if path.is_file() else None
    if found is None or path.suffix.lower() in (".csv", ".tsv"):
        raise InputError(
            f"{path} labels none of the samples in {search.listing.origin} in a way that suits this model.",
            f"Labels name their sample, as in {search.names[0]}. A list of class names goes with --class-names.",
        )
    return found, names or read_class_names(path)


def _name_folders(listing: Listing, found: FoundLabels | None) -> list[Path]:
    origins = [origin for origin in (listing.origin, found and found.origin) if origin and origin.exists()]
    return [folder for origin in origins for folder in enclosing(origin if origin.is_dir() else origin.parent)]


def _fitting_names(classes: Classes) -> tuple[str, ...]:
    """With no labels to tie them to the model, names that lay nearby may be another model's."""
    names = classes.shown_names()
    return names if classes.names or classes.count in (None, len(names)) else ()


def _entries(listing: Listing | None, labels: Sequence[Label | None] | None = None) -> Sequence[Entry]:
    if listing is None or labels is None:
        return listing.entries if listing else ()
    return [replace(entry, label=label) for entry, label in zip(listing.entries, labels, strict=True)]
