"""Finds a listing's labels: those that the user named, else those that lie with the samples and suit the model."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from edgetpu_pipeline.data.arrays import open_arrays
from edgetpu_pipeline.data.folders import ARRAY_SUFFIXES, image_stem, walk
from edgetpu_pipeline.data.heads import Head, head_for, possible_tasks
from edgetpu_pipeline.data.label_kinds import FoundLabels, Mask
from edgetpu_pipeline.data.labels.boxes import is_coco, read_coco
from edgetpu_pipeline.data.labels.cells import interpret_cells
from edgetpu_pipeline.data.labels.class_names import nearby_names_files
from edgetpu_pipeline.data.labels.companions import Companions, find_boxes, find_masks
from edgetpu_pipeline.data.labels.exports import export_format, read_export
from edgetpu_pipeline.data.labels.places import (
    companion_files,
    enclosing,
    find_class_folders,
    is_own_split,
    is_plainly_labels,
    label_files,
)
from edgetpu_pipeline.data.labels.tables import Cells, read_column, read_table
from edgetpu_pipeline.data.listing import LABEL_KEYS, Listing, label_rows
from edgetpu_pipeline.data.parts import ArrayRow
from edgetpu_pipeline.data.text import UnreadableTextError
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.records.base import Notice, Task

_COMPANION_READERS: dict[str, Callable[[Sequence[str], Companions], FoundLabels | None]] = {
    Task.SEGMENTATION: find_masks,
    Task.DETECTION: find_boxes,
}


def describing_files(origin: Path, samples: Sequence[Path]) -> list[Path]:
    """The files that the samples' labels and class names may come from, whatever the model."""
    if not (origin.is_dir() or origin.suffix.lower() == ".txt"):
        return []
    root, stems = origin if origin.is_dir() else origin.parent, {file.stem for file in samples}
    companions = [file for file in companion_files(root) if image_stem(file) in stems]
    names = nearby_names_files(enclosing(root), [enclosing(root)[-1].parent], None)
    return sorted({*companions, *label_files(root), *names} - set(samples))


@dataclass(frozen=True)
class LabelSearch:
    """`task`, `columns` and `class_names` are what the user stated, and may be empty."""

    listing: Listing
    heads: Sequence[Head]
    task: str | None
    columns: Sequence[str]
    class_names: Sequence[str]
    evaluates: bool  # The samples were given to evaluate on, and not just to calibrate.
    scratch: Path
    names_file: Path | None = None  # Its numbers could be taken for the stems of 0.jpg, 1.jpg and so on.

    @cached_property
    def names(self) -> list[str]:
        return [entry.name for entry in self.listing.entries]

    def at(self, path: Path) -> FoundLabels | None:
        """Read the labels in a file or folder that the user named. Return None if they describe no sample."""
        if path.is_dir():
            holds_samples = self.listing.origin.is_relative_to(path)
            files = dict(walk(path)) if holds_samples else {file: True for file, _ in walk(path)}
            folders = self._in_class_folders() if path == self.listing.origin else None
            return self._in_companions(files) or folders or self._in_files(label_files(path))
        if path.suffix.lower() in ARRAY_SUFFIXES:
            arrays = open_arrays(path, self.scratch)
            key = next((key for key in arrays if key.casefold() in LABEL_KEYS or len(arrays) == 1), None)
            return self._in_arrays(label_rows(arrays[key], len(self.names), str(path)), path) if key else None
        return self._in_file(path) or self._by_position(path)

    def nearby(self) -> list[FoundLabels]:
        """Return the labels that lie with the samples, the likeliest first."""
        root, found = self.listing.origin, None
        if self.listing.label_rows:
            found = self._in_arrays(self.listing.label_rows, root)
        elif root.suffix.lower() == ".txt" and root.is_file():  # A list of images, whose labels lie beside it.
            found = self._in_companions(dict(walk(root.parent)))
        elif root.is_dir():
            return self._around(root)
        return [found] if found else []

    def _around(self, root: Path) -> list[FoundLabels]:
        """Class folders rank below a file that is plainly named as labels, and above any other table."""
        if _COMPANION_READERS.keys() & self._tasks and (found := self._in_companions(companion_files(root))):
            return [found]
        files, folders = label_files(root), self._in_class_folders()
        found = self._in_files([file for file in files if is_plainly_labels(file)]) or folders
        found = found or self._in_files([file for file in files if not is_plainly_labels(file)])
        if found is None or found.task == Task.DETECTION:
            return [found] if found else []
        rivals = [folders]
        for file in (file for file in files if file not in (found.origin, self.names_file)):
            with suppress(InputError):
                rivals.append(self._in_file(file))
        return [found, *(rival for rival in rivals if rival and rival is not found)]

    def _in_class_folders(self) -> FoundLabels | None:
        if Task.CLASSIFICATION not in self._tasks:
            return None
        return find_class_folders(self.listing.origin, self.names, self._head.classes, self.class_names)

    @cached_property
    def _tasks(self) -> Sequence[str]:
        return (self.task,) if self.task else possible_tasks(self.heads)

    @cached_property
    def _head(self) -> Head:
        """The output that a class, or a row of values, would describe."""
        task = Task.CLASSIFICATION if Task.CLASSIFICATION in self._tasks else Task.REGRESSION
        return head_for(task, self.heads) or self.heads[0]

    @property
    def _takes_cells(self) -> bool:
        return Task.CLASSIFICATION in self._tasks or self.task == Task.REGRESSION

    def _in_companions(self, files: Companions) -> FoundLabels | None:
        readers = (_COMPANION_READERS[task] for task in self._tasks if task in _COMPANION_READERS)
        return next(filter(None, (read(self.names, files) for read in readers)), None)

    def _in_files(self, files: Sequence[Path]) -> FoundLabels | None:
        """A stray file never stops a build. One that is meant as an evaluation's labels has to be right."""
        for file in (file for file in files if file != self.names_file):
            is_plain = file.parent == self.listing.origin and file.stem.casefold() == "labels"
            try:
                if found := self._in_plain_file(file) if is_plain else self._in_file(file):
                    return found
            except InputError as error:
                may_be_stray = isinstance(error, UnreadableTextError) and not (
                    is_plain or is_coco(file) or export_format(file)
                )
                if self.evaluates and not may_be_stray:
                    raise
                message = f"A file that may hold labels is not used. {error.cause}"
                self.listing.notices.append(Notice(code="labels_not_used", message=message, remedy=error.remedy))
        return None

    def _in_plain_file(self, file: Path) -> FoundLabels | None:
        """Read a file named `labels` that is beside the samples. Only labels.txt may hold class names instead."""
        found = self._in_file(file) or self._by_position(file)
        if found is None and file.suffix.lower() == ".csv" and self._takes_cells:
            remedy = f"Give each a row with its file and its label, as in: {self.names[0]},3"
            raise InputError(f"{file} labels none of the samples beside it.", remedy)
        return found

    def _by_position(self, file: Path) -> FoundLabels | None:
        return self._in_cells(read_column(file, len(self.names)), file)

    def _in_file(self, file: Path) -> FoundLabels | None:
        if file.is_file() and file.stat().st_size == 0:
            raise UnreadableTextError(f"{file} is empty.", "Export the labels again, or remove the file.")
        if is_coco(file):
            return read_coco(file, self.names) if Task.DETECTION in self._tasks else None
        if export_format(file):
            root = self.listing.origin
            return read_export(file, self.names, self._tasks, lambda path: is_own_split(root, path.split("/")[:-1]))
        table = read_table(file, self.names, self.columns) if self._takes_cells else None
        return self._in_cells(table.rows, file, table.headings) if table else None

    def _in_arrays(self, rows: Sequence[ArrayRow], origin: Path) -> FoundLabels | None:
        if len(rows) != len(self.names):
            raise InputError(f"Only some samples of {origin} have a label.", "Give each sample one, or none.")
        if sum(size > 1 for size in rows[0].shape) < 2:
            cells = [tuple(map(str, row.read().astype(str).flat)) for row in rows]
            return self._in_cells([row if all(row) else None for row in cells], origin)
        first = rows[0].read().astype(np.float64)
        are_whole = np.array_equal(first, first.round())
        is_mask = self.task == Task.SEGMENTATION or (Task.SEGMENTATION in self._tasks and are_whole)
        return FoundLabels(Task.SEGMENTATION if is_mask else Task.REGRESSION, origin, [Mask(row) for row in rows])

    def _in_cells(self, rows: Sequence[Cells | None] | None, origin: Path, headings: Cells = ()) -> FoundLabels | None:
        if not (rows and any(rows) and self._takes_cells):
            return None
        return interpret_cells(rows, origin, self._head, self.task, headings)
