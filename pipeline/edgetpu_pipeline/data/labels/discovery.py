"""Finds a listing's labels: those the user named, else those that lie with the samples and suit the model."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from edgetpu_pipeline.data.arrays import open_arrays
from edgetpu_pipeline.data.folders import ARRAY_SUFFIXES, is_image, is_image_folder, walk
from edgetpu_pipeline.data.heads import Head, head_for, possible_tasks
from edgetpu_pipeline.data.labels import places
from edgetpu_pipeline.data.labels.boxes import read_coco, read_voc, read_yolo
from edgetpu_pipeline.data.labels.cells import interpret_cells
from edgetpu_pipeline.data.labels.kinds import FoundLabels, Mask, numbered_by_name
from edgetpu_pipeline.data.labels.tables import Cells, read_column, read_table
from edgetpu_pipeline.data.listing import LABEL_KEYS, Listing, label_rows
from edgetpu_pipeline.data.parts import ArrayRow
from edgetpu_pipeline.data.splits import is_split
from edgetpu_pipeline.data.text import read_text
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.files import read_bytes

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json")
_TABLE_WORDS = ("label", "class", "annot", "target", "truth", "meta")


@dataclass(frozen=True)
class LabelSearch:
    """`task` is the one that the user stated, if any. `columns` are a table's label columns, likewise."""

    listing: Listing
    heads: Sequence[Head]
    task: str | None
    columns: Sequence[str]
    scratch: Path

    @cached_property
    def names(self) -> list[str]:
        return [entry.name for entry in self.listing.entries]

    @cached_property
    def tasks(self) -> Sequence[str]:
        return possible_tasks(self.heads) if self.task in (None, "other") else (self.task,)

    def at(self, path: Path) -> FoundLabels | None:
        """The labels in a file or folder that the user named. None if it describes no sample."""
        if path.is_dir():
            found = self._in_companions(path, [(file, True) for file, _ in walk(path)])
            return found or self._in_files(places.label_files(path, _TABLE_SUFFIXES))
        if path.suffix.lower() in ARRAY_SUFFIXES:
            arrays = open_arrays(path, self.scratch)
            key = next((key for key in arrays if key.casefold() in LABEL_KEYS or len(arrays) == 1), None)
            return self._in_arrays(label_rows(arrays[key], len(self.names), str(path)), path) if key else None
        return self._in_file(path) or self._by_position(path)

    def nearby(self) -> FoundLabels | None:
        origin = self.listing.origin
        if self.listing.label_rows:
            return self._in_arrays(self.listing.label_rows, origin)
        if origin.is_dir():
            found = self._in_companions(origin, list(places.companion_files(origin)))
            return found or self._in_files(places.label_files(origin, _TABLE_SUFFIXES)) or self._in_class_folders()
        if origin.suffix.lower() == ".txt":  # A list of images, whose labels lie in folders beside it.
            return self._in_companions(origin, list(walk(origin.parent)))
        return None

    def _in_companions(self, origin: Path, files: Sequence[tuple[Path, bool]]) -> FoundLabels | None:
        for task in self.tasks:
            if task == "segmentation":
                masks = places.paired(self.names, (file for file, is_label in files if is_label and is_image(file)))
                if any(masks):
                    return FoundLabels(task, _shared_folder(masks), [Mask(file) if file else None for file in masks])
            elif task == "detection":
                texts = places.paired(self.names, (file for file, _ in files if file.suffix.lower() == ".txt"))
                if any(file and (_lies_with_labels(file, files) or _starts_with_digit(file)) for file in texts):
                    return read_yolo(texts, _shared_folder(texts))
                documents = places.paired(self.names, (file for file, _ in files if file.suffix.lower() == ".xml"))
                if any(documents):
                    return read_voc(documents, _shared_folder(documents))
        return None

    def _in_files(self, files: Sequence[Path]) -> FoundLabels | None:
        for file in filter(_may_hold_labels, files):
            if found := self._in_file(file):
                return found
            if file.parent == self.listing.origin and file.name.casefold() == "labels.csv" and self._takes_cells:
                return self._by_position(file) or _refuse(file, self.names)
        return None

    def _in_file(self, file: Path) -> FoundLabels | None:
        if file.suffix.lower() == ".json" and b'"annotations"' in read_bytes(file):
            return read_coco(file, self.names) if "detection" in self.tasks else None
        return self._in_cells(read_table(file, self.names, self.columns), file) if self._takes_cells else None

    def _by_position(self, file: Path) -> FoundLabels | None:
        """Only numbers go by position: as many names as there are samples may as well be the class names."""
        rows = read_column(file, len(self.names))
        found = self._in_cells(rows, file) if rows and not any(map(str.isalpha, (rows[-1] or ("",))[0][:1])) else None
        return found if found and found.numbered else None

    def _in_arrays(self, rows: Sequence[ArrayRow], origin: Path) -> FoundLabels | None:
        if len(rows) != len(self.names):
            raise InputError(f"Only some samples of {origin} have a label.", "Give each sample one, or none.")
        if sum(size > 1 for size in rows[0].shape) < 2:
            return self._in_cells([tuple(row.read().astype(str).flat) for row in rows], origin)
        whole = all(value.is_integer() for value in set(rows[0].read().astype(float).flat))
        is_mask = "segmentation" in self.tasks and (whole or self.task == "segmentation")
        return FoundLabels("segmentation" if is_mask else "regression", origin, [Mask(row) for row in rows])

    @property
    def _takes_cells(self) -> bool:
        return self.task in ("classification", "regression") or any(head.form == "vector" for head in self.heads)

    def _in_cells(self, rows: Sequence[Cells | None] | None, origin: Path) -> FoundLabels | None:
        if not rows or not any(rows):
            return None
        head = head_for("classification" if "classification" in self.tasks else "regression", self.heads)
        assert head is not None
        return interpret_cells(rows, origin, head, None if self.task == "other" else self.task)

    def _in_class_folders(self) -> FoundLabels | None:
        """The first folder of each sample's path, under the likes of images/ and train/."""
        paths = [PurePosixPath(name).parts[:-1] for name in self.names]
        while len(firsts := {path[0] for path in paths if path}) == 1 and max(map(len, paths)) > 1:
            paths = [path[1:] for path in paths]
        if "classification" not in self.tasks or not firsts or all(is_image_folder(n) or is_split(n) for n in firsts):
            return None
        folders = [path[0] if path else None for path in paths]
        head = head_for("classification", self.heads)
        limit = (head and head.classes) or math.inf
        if all(name.isdecimal() and int(name) < limit for name in firsts):
            return FoundLabels("classification", self.listing.origin, [int(n) if n else None for n in folders])
        numbers, names = numbered_by_name(folders)
        labels = [numbers[name] if name else None for name in folders]
        return FoundLabels("classification", self.listing.origin, labels, names, numbered=False)


def _may_hold_labels(file: Path) -> bool:
    """Data sets come with all manner of text files, so those need a telling name."""
    telling = is_split(file.stem) or any(word in file.stem.casefold() for word in (*_TABLE_WORDS, "instances", "coco"))
    return telling or file.suffix.lower() in (".csv", ".tsv") or _is_coco(file)


def _is_coco(file: Path) -> bool:
    return file.suffix.lower() == ".json" and b'"annotations"' in read_bytes(file)


def _lies_with_labels(file: Path, files: Sequence[tuple[Path, bool]]) -> bool:
    return (file, True) in files


def _starts_with_digit(file: Path) -> bool:
    """A text file beside an image may as well be its caption."""
    return read_text(file).lstrip()[:1].isdigit()


def _shared_folder(files: Sequence[Path | None]) -> Path:
    return Path(os.path.commonpath([file.parent for file in files if file]))


def _refuse(file: Path, names: Sequence[str]) -> None:
    raise InputError(f"{file} names none of the samples.", f"Give each a row with its file and label: {names[0]},3")
