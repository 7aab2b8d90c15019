"""Where people keep the labels of a folder of samples."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from edgetpu_pipeline.data.folders import contents, image_stem, is_image_folder, is_label_folder, walk
from edgetpu_pipeline.data.labels.matching import NameIndex
from edgetpu_pipeline.data.splits import is_split, split_name

_INSTANCE_MASKS = re.compile("object|instance", re.IGNORECASE)


def enclosing(root: Path) -> list[Path]:
    """`root`, and the folders above it as long as they are the same data set: val/images is in val, and that in one."""
    folders = [root]
    while len(folders) < 3 and (is_image_folder(folders[-1].name) or is_split(folders[-1].name)):
        folders.append(folders[-1].parent)
    return folders


def label_files(root: Path, suffixes: Sequence[str]) -> list[Path]:
    """Files that may describe all the samples at once. Those that are named after another split are left out."""
    own_splits = {split_name(folder.name)[:3] for folder in enclosing(root) if is_split(folder.name)}
    found = []
    for folder in enclosing(root):
        inner, files = contents(folder)
        files += [file for each in inner if is_label_folder(each.name) for file in contents(each)[1]]
        for file in (file for file in files if file.suffix.lower() in suffixes):
            splits = {split_name(word)[:3] for word in re.split(r"[\W_]", file.stem) if is_split(word)}
            if folder == root or not splits or splits & own_splits:
                found.append(file)
    return sorted(found, key=lambda file: not re.search("label|instances", file.stem, re.IGNORECASE))


def companion_files(root: Path) -> Iterator[tuple[Path, bool]]:
    """Files that may describe one sample each, and whether they lie where labels do."""
    yield from walk(root)
    for folder in _label_folders_outside(root):
        yield from ((file, True) for file, _ in walk(folder))


def paired(names: Sequence[str], files: Iterable[Path]) -> list[Path | None]:
    """For each sample, the file with its stem. Where stems repeat, the folders they lie in decide."""
    index = NameIndex(names)
    pairs: list[Path | None] = [None] * len(names)
    for file in sorted(files, key=lambda file: bool(_INSTANCE_MASKS.search(file.parent.name))):
        folders = [name for name in file.parent.parts if not is_label_folder(name)]
        stems, paths = (file.stem, image_stem(file)), (file.parent.parts, folders)
        candidates = ("/".join([*path, stem]) for stem in stems for path in paths)
        sample = next((sample for name in candidates if (sample := index.find(f"{name}.png")) is not None), None)
        if sample is not None and pairs[sample] is None:
            pairs[sample] = file
    return pairs


def _label_folders_outside(root: Path) -> list[Path]:
    """masks beside images; labels/val for images/val; and val_masks or masks/val for val."""
    siblings = [folder for folder in _neighbours(root) if is_label_folder(folder.name)]
    if is_image_folder(root.name):
        return siblings
    if is_image_folder(root.parent.name):
        siblings = [folder for folder in _neighbours(root.parent) if is_label_folder(folder.name)]
    own_name = split_name(root.name) if is_split(root.name) else root.name.casefold()
    named_after = [folder for folder in siblings if folder.name.casefold().startswith(own_name)]
    return named_after + [folder / root.name for folder in siblings if (folder / root.name).is_dir()]


def _neighbours(folder: Path) -> list[Path]:
    readable = os.access(folder.parent, os.R_OK)
    return [other for other in contents(folder.parent)[0] if other != folder] if readable else []
