"""Gives a listing's samples their labels, in the model's own numbering, and settles the task."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from edgetpu_pipeline.data.heads import Head, head_for, task_without_labels
from edgetpu_pipeline.data.label_kinds import FoundLabels, Label
from edgetpu_pipeline.data.labels.class_names import (
    fitting_class_names,
    may_be_class_names,
    nearby_names_files,
    other_order_notices,
    read_class_names,
)
from edgetpu_pipeline.data.labels.classes import Classes
from edgetpu_pipeline.data.labels.discovery import LabelSearch
from edgetpu_pipeline.data.labels.numbering import OtherClassesError, mask_order_notices, renumbered
from edgetpu_pipeline.data.labels.places import CLASS_FOLDERS, enclosing
from edgetpu_pipeline.data.labels.provenance import disagreement_notices, found_notice, passed_over_notices, short_name
from edgetpu_pipeline.data.listing import Listing
from edgetpu_pipeline.data.splits import YAML_SUFFIXES
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.recipe.data import DataSection
from edgetpu_pipeline.records.base import Notice, Task


@dataclass(frozen=True)
class Labelling:
    """`labels` has an item for each of the listing's samples, or none at all. `names_files` were read for names."""

    task: str
    class_names: tuple[str, ...]
    labels: Sequence[Label | None] = ()
    notices: Sequence[Notice] = ()
    names_files: Sequence[Path] = ()


def label_samples(
    listing: Listing | None, evaluates: bool, recipe: Recipe, own: Classes, heads: Sequence[Head], scratch: Path
) -> Labelling:
    """`evaluates` says that the listing is an evaluation set, and not one of which a share may be set aside.

    `own` has the names that the model carries, and a detector's number of classes once that is known.
    """
    data = recipe.data
    if listing is None:
        return _Labeller(None, recipe, own, heads, data.class_names).apply(None)
    names_file = data.class_names
    stated_names = read_class_names(names_file) if names_file else own.names
    stated_task = None if recipe.task == Task.OTHER else recipe.task
    search = LabelSearch(listing, heads, stated_task, data.label_columns, stated_names, evaluates, scratch, names_file)
    candidates, names_file = _candidates(search, data)
    labeller = _Labeller(listing, recipe, own, heads, names_file)
    if len(candidates) > 1 and candidates[0].form == CLASS_FOLDERS and labeller.labels_of(candidates[0]) is None:
        del candidates[0]  # The sub-folders are not the classes, and a table may be.
    found = next(iter(candidates), None)
    labelling = labeller.apply(found)
    notices = list(labelling.notices)
    for rival in candidates[1:]:
        if labelling.labels and (labels := labeller.labels_of(rival)):
            notices += disagreement_notices(labelling.labels, rival, labels, listing)
    if data.labels in (None, names_file):
        used = {names_file, *labelling.names_files, *((found.origin, *found.files) if found else ())}
        notices += passed_over_notices(listing, used, warns=evaluates and not labelling.labels)
    return replace(labelling, notices=notices)


@dataclass(frozen=True)
class _Labeller:
    listing: Listing | None
    recipe: Recipe
    own: Classes
    heads: Sequence[Head]
    names_file: Path | None

    def apply(self, found: FoundLabels | None) -> Labelling:
        """Labels of other classes than the model's are an error where they were given to evaluate on."""
        data = self.recipe.data
        try:
            return self._numbered(found)
        except OtherClassesError as error:
            assert found is not None
            # Pictures may be given only to calibrate, and sub-folders may be cameras or days.
            are_folders = found.form == CLASS_FOLDERS
            if data.labels or (data.evaluation and (self.names_file or not are_folders)):
                raise
            outcome = "The sub-folders are not taken as labels." if are_folders else "The labels are not used."
            notice = Notice(
                code="labels_not_used",
                message=f"{outcome} {error.cause}",
                remedy=error.remedy,
                level="info" if are_folders and not (data.evaluation or self.names_file) else "warning",
            )
            classes, files, _ = self._classes(found.task, found)
            return Labelling(self._plain_task, classes.by_index(classes.names), notices=[notice], names_files=files)

    def labels_of(self, found: FoundLabels) -> Sequence[Label | None] | None:
        with suppress(InputError):
            return self._numbered(found).labels
        return None

    @property
    def _plain_task(self) -> str:
        return self.recipe.task or task_without_labels(self.heads, bool(self.names_file or self.own.names))

    def _numbered(self, found: FoundLabels | None) -> Labelling:
        task = found.task if found else self._plain_task
        if task == Task.REGRESSION:
            return Labelling(task, (), found.labels if found else (), list(self._origin(found, "")))
        classes, files, notices = self._classes(task, found)
        if found is None or task == Task.SEGMENTATION:
            names, labels = classes.by_index(classes.listed), found.labels if found else ()
            notices += classes.background_notices(classes.offset_after(len(classes.listed)) if names else 0)
            notices += mask_order_notices(classes) if found else ()
        else:
            names, labels, assumed = renumbered(found, classes)
            notices += assumed
        origin = "the model" if classes.names and not self.names_file else short_name(files[0]) if files else ""
        return Labelling(task, names, labels, [*self._origin(found, origin if names else ""), *notices], files)

    def _origin(self, found: FoundLabels | None, names_origin: str) -> Iterator[Notice]:
        if found and self.listing:
            yield found_notice(found, self.listing, names_origin)

    def _classes(self, task: str, found: FoundLabels | None) -> tuple[Classes, list[Path], list[Notice]]:
        """Return the classes, the files that their names are from, and what was assumed of those files."""
        data, count = self.recipe.data, self.own.count or _class_count(task, self.heads)
        files = nearby_names_files(*_name_folders(self.listing, found, data), found) if self.listing else []
        # A data.yaml that was given as the samples speaks for them.
        nearby_file = min(files, key=lambda file: file not in (data.calibration, data.evaluation), default=None)
        wanted = list(found.names.values()) if found else []
        names, notices = (
            fitting_class_names(self.names_file, count, wanted) if self.names_file else (self.own.names, [])
        )
        nearby, assumed = fitting_class_names(nearby_file, count, wanted) if nearby_file else ((), [])
        if nearby_file and found and not found.names:
            assumed += other_order_notices(nearby_file, files)
        classes = Classes(count, names, nearby, data.label_offset).checked(self.names_file)
        return classes, [file for file in (self.names_file, nearby_file) if file], notices + assumed


def _candidates(search: LabelSearch, data: DataSection) -> tuple[list[FoundLabels], Path | None]:
    """Return the labels that could be used, the likeliest first, and the file of class names."""
    path = data.labels
    if path is None:
        return search.nearby(), data.class_names
    if path.suffix.lower() not in YAML_SUFFIXES and (found := search.at(path)):
        return [found], data.class_names
    # Many call a list of class names the label file. That is what it is, if the samples have labels of their own.
    if path.is_file() and may_be_class_names(path) and (candidates := search.nearby()):
        return candidates, data.class_names or path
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


def _name_folders(listing: Listing, found: FoundLabels | None, data: DataSection) -> tuple[list[Path], list[Path]]:
    """Return the data set's own folders, and the one above them, where Darknet and CVAT keep the names of numbers."""
    origins = (listing.origin, found.origin if found else None, data.evaluation or data.calibration)
    folders = [origin if origin.is_dir() else origin.parent for origin in origins if origin and origin.exists()]
    own = list(dict.fromkeys(outer for folder in folders for outer in enclosing(folder)))
    are_numbers = found and not found.names and listing.origin.is_dir()
    return own, [enclosing(listing.origin)[-1].parent] if are_numbers else []
