"""Labels that are kept in a file for each image: masks, YOLO text or Pascal VOC XML."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from edgetpu_pipeline.data.folders import image_stem, is_image, is_label_folder
from edgetpu_pipeline.data.label_kinds import FoundLabels, Mask
from edgetpu_pipeline.data.labels.boxes import read_voc, read_yolo
from edgetpu_pipeline.data.labels.matching import NameIndex
from edgetpu_pipeline.data.text import glance_at
from edgetpu_pipeline.records.base import Task

# Each file that may describe an image, and whether it lies where labels do.
Companions = Mapping[Path, bool]

_INSTANCE_MASKS = re.compile("object|instance", re.IGNORECASE)


def find_masks(names: Sequence[str], files: Companions) -> FoundLabels | None:
    masks = _paired(names, (file for file, with_labels in files.items() if with_labels and is_image(file)))
    if not any(masks):
        return None
    labels = [Mask(file) if file else None for file in masks]
    return _from(masks, "masks", FoundLabels(Task.SEGMENTATION, _shared_folder(masks), labels))


def find_boxes(names: Sequence[str], files: Companions) -> FoundLabels | None:
    texts = _paired(names, (file for file in files if file.suffix.lower() == ".txt"))
    # A text file beside an image may as well be its caption.
    if any(file and (files[file] or re.match(r"\W*\d+[\s.]", glance_at(file))) for file in texts):
        return _from(texts, "YOLO text files", read_yolo(texts, _shared_folder(texts)))
    documents = _paired(names, (file for file in files if file.suffix.lower() == ".xml"))
    if not any(documents):
        return None
    return _from(documents, "Pascal VOC files", read_voc(documents, _shared_folder(documents)))


def _from(files: Sequence[Path | None], form: str, found: FoundLabels) -> FoundLabels:
    return replace(found, form=form, files=[file for file in files if file])


def _paired(names: Sequence[str], files: Iterable[Path]) -> list[Path | None]:
    """Pair each sample with the file that has its stem. Where stems repeat, the folders decide."""
    pairs: list[Path | None] = [None] * len(names)
    # Masks of classes come before masks of instances.
    ranked = sorted(files, key=lambda file: bool(_INSTANCE_MASKS.search(file.parent.name)))
    index = NameIndex(names if ranked else ())
    for file in ranked:
        folders = (file.parent.parts, [name for name in file.parent.parts if not is_label_folder(name)])
        guesses = ("/".join([*path, f"{stem}.png"]) for stem in (file.stem, image_stem(file)) for path in folders)
        sample = next((found for guess in guesses if (found := index.find(guess)) is not None), None)
        if sample is not None and pairs[sample] is None:
            pairs[sample] = file
    return pairs


def _shared_folder(files: Sequence[Path | None]) -> Path:
    return Path(os.path.commonpath([file.parent for file in files if file]))
