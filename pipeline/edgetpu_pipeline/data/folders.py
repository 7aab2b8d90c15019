"""Walks a data set's folders, and tells its images from its masks."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from edgetpu_pipeline.support import limits
from edgetpu_pipeline.support.files import reading

HEIC_SUFFIXES = frozenset({".heic", ".heif", ".hif"})
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".avif"}
    | HEIC_SUFFIXES
)
ARRAY_SUFFIXES = frozenset({".npy", ".npz"})
VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv", ".h264"})
SOUND_SUFFIXES = frozenset({".wav", ".flac", ".ogg", ".mp3", ".aif", ".aiff"})
TABLE_SUFFIXES = frozenset({".csv", ".tsv"})
# Raw pictures and sound that we cannot read. Users are told when these are passed over.
UNREADABLE_SUFFIXES = frozenset({".dng", ".cr2", ".cr3", ".nef", ".arw", ".m4a"})

_LEFT_BY_SYSTEMS = ("__MACOSX", "@eaDir", "__pycache__")
_IMAGE_FOLDER = re.compile(r"(jpeg|png|rgb)?[_ -]?(images?|imgs?)", re.IGNORECASE)
_LABEL_FOLDER = re.compile(r"mask|label|annot|segment|trimap|ground.?truth|(\b|_)(gt|segs?|ann)(\b|_)", re.IGNORECASE)
_MASK_ENDING = re.compile(r"[_.-](mask|seg|segmentation|label|gt)$", re.IGNORECASE)


def is_image_folder(name: str) -> bool:
    return bool(_IMAGE_FOLDER.fullmatch(name))


def is_label_folder(name: str) -> bool:
    return bool(_LABEL_FOLDER.search(name))


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def image_stem(label_file: Path) -> str:
    """Return the stem of the image that a mask describes: `dog` for `dog_mask.png`."""
    return _MASK_ENDING.sub("", label_file.stem)


def contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return a folder's own sub-folders and files, sorted, without hidden ones."""
    with reading(folder), os.scandir(folder) as scan:
        found = sorted((entry.name, entry.is_dir()) for entry in scan)
    shown = [(folder / name, is_dir) for name, is_dir in found if name[0] != "." and name not in _LEFT_BY_SYSTEMS]
    return [path for path, is_dir in shown if is_dir], [path for path, is_dir in shown if not is_dir]


def walk(root: Path, leave_out: Path | None = None) -> Iterator[tuple[Path, bool]]:
    """Yield each file under `root`, and whether it is stored as a label. Links are followed, but not in a circle."""
    seen = {leave_out.resolve()} if leave_out and leave_out.resolve() != root.resolve() else set()
    pending = [(root, False)]
    while pending:
        folder, holds_labels = pending.pop()
        if folder.resolve() in seen:
            continue
        seen.add(folder.resolve())
        limits.NESTING.check(len(folder.parts) - len(root.parts), root)
        folders, files = contents(folder)
        stems = {file.stem for file in files if is_image(file)}
        for file in files:
            yield file, holds_labels or (image_stem(file) != file.stem and image_stem(file) in stems)
        beside_images = any(is_image_folder(inner.name) for inner in folders)
        pending += [(inner, holds_labels or _describes(inner, stems, beside_images)) for inner in reversed(folders)]


def _describes(folder: Path, stems: set[str], beside_images: bool) -> bool:
    """Tell whether a folder holds labels. Its name is not enough: `mask` and `no_mask` may be two classes."""
    if not is_label_folder(folder.name):
        return False
    return beside_images or any(image_stem(file) in stems for file in contents(folder)[1])
