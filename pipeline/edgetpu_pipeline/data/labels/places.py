"""Finds where the labels of a folder of samples are kept: in files, in label folders, or in folder names."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from edgetpu_pipeline.data.folders import contents, is_image_folder, is_label_folder, walk
from edgetpu_pipeline.data.label_kinds import FoundLabels, named_labels
from edgetpu_pipeline.data.labels.boxes import is_coco
from edgetpu_pipeline.data.labels.exports import export_format
from edgetpu_pipeline.data.splits import is_split, split_name
from edgetpu_pipeline.records.base import Task

CLASS_FOLDERS = "folder names"

_PREDICTIONS = re.compile(r"(?<![a-z])(pred(s|ict\w*)?|infer\w*|submissions?|detections)(?![a-z])", re.IGNORECASE)
_PLAIN_WORD = re.compile(r"labels?|instances|class(es)?|annotations?|targets?|ground|truth|gt|meta(data)?|info|coco")
_TELLING_NAME = re.compile("label|instances|class|annot|target|truth|meta", re.IGNORECASE)


def enclosing(root: Path) -> list[Path]:
    """Return `root` and the folders above it that belong to the same data set, such as val for val/images."""
    folders = [root]
    while len(folders) < 3 and (is_image_folder(folders[-1].name) or is_split(folders[-1].name)):
        folders.append(folders[-1].parent)
    return folders


def files_around(root: Path) -> list[Path]:
    """Return the files in the data set's folders and label folders, but for those named after another split."""
    found = []
    for folder in enclosing(root):
        inner, files = contents(folder)
        files += [file for each in inner if is_label_folder(each.name) for file in contents(each)[1]]
        found += [file for file in files if folder == root or is_own_split(root, re.split(r"[\W_]", file.stem))]
    return found


def label_files(root: Path) -> list[Path]:
    """Return files that may describe all the samples at once, the likeliest first. A model's answers are not such."""
    found = [file for file in files_around(root) if not _PREDICTIONS.search(file.stem) and _may_hold_labels(file)]
    return sorted(
        found, key=lambda file: (not is_plainly_labels(file), not re.search("(?i)label|instances", file.stem))
    )


def is_plainly_labels(file: Path) -> bool:
    """Tell whether a file's name says that it holds labels, and no more: val_labels.csv, but not labels_old.csv."""
    words = re.findall(r"[^\W_]+", file.stem.casefold())
    return all(_PLAIN_WORD.fullmatch(word) or is_split(word) for word in words)


def has_telling_name(file: Path) -> bool:
    return bool(_TELLING_NAME.search(file.stem) or _PREDICTIONS.search(file.stem))


def is_own_split(root: Path, words: Sequence[str]) -> bool:
    """Tell whether these words of a name or a path leave it open that it is about the split at `root`."""
    own, named = _splits_among([folder.name for folder in enclosing(root)]), _splits_among(words)
    return not (own and named) or bool(own & named)


def companion_files(root: Path) -> dict[Path, bool]:
    """Return files that may describe one sample each, and whether they lie where labels do."""
    outside = {file: True for folder in _label_folders_outside(root) for file, _ in walk(folder)}
    return outside | dict(walk(root))


def _splits_among(words: Sequence[str]) -> set[str]:
    """Return the first letters of each split's name, so that `val` matches `validation`."""
    return {split_name(word)[:3] for word in words if is_split(word)}


def _may_hold_labels(file: Path) -> bool:
    """Tell whether a file may hold labels. Data sets have many text files, so those need a name that says so."""
    suffix = file.suffix.lower()
    if suffix in (".txt", ".json"):
        return is_split(file.stem) or bool(_TELLING_NAME.search(file.stem)) or is_coco(file)
    return suffix in (".csv", ".tsv") or bool(export_format(file))


def _label_folders_outside(root: Path) -> list[Path]:
    """Find label folders outside `root`: masks for images, labels/val for images/val, or val_masks for val."""
    if is_image_folder(root.name):
        return _label_folders_beside(root)
    siblings = _label_folders_beside(root.parent if is_image_folder(root.parent.name) else root)
    own_name = split_name(root.name) if is_split(root.name) else root.name.casefold()
    named_after = [folder for folder in siblings if folder.name.casefold().startswith(own_name)]
    return named_after + [folder / root.name for folder in siblings if (folder / root.name).is_dir()]


def _label_folders_beside(folder: Path) -> list[Path]:
    others = contents(folder.parent)[0] if os.access(folder.parent, os.R_OK) else []
    return [other for other in others if other != folder and is_label_folder(other.name)]


def find_class_folders(
    root: Path, names: Sequence[str], classes: int | None, class_names: Sequence[str]
) -> FoundLabels | None:
    """A sample's class is the first folder in its path in which the samples differ."""
    paths = [PurePosixPath(name).parts[:-1] for name in names]
    while len({path[0] for path in paths if path}) == 1 and max(map(len, paths)) > 1:
        paths = [path[1:] for path in paths]
    folders = [path[0] if path else None for path in paths]
    distinct = {folder for folder in folders if folder}
    if all(is_image_folder(folder) or is_split(folder) for folder in distinct):
        return None
    are_numbers = all(folder.isdecimal() and (classes is None or int(folder) < classes) for folder in distinct)
    if are_numbers and not distinct <= set(class_names):
        numbers = [int(folder) if folder else None for folder in folders]
        return FoundLabels(Task.CLASSIFICATION, root, numbers, form=CLASS_FOLDERS)
    return replace(named_labels(folders, root), form=CLASS_FOLDERS)
