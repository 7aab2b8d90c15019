"""Labels that are the names of the folders in which the samples lie."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from edgetpu_pipeline.data.folders import is_image_folder
from edgetpu_pipeline.data.label_kinds import FoundLabels, named_labels
from edgetpu_pipeline.data.splits import is_split
from edgetpu_pipeline.records.base import Task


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
        return FoundLabels(Task.CLASSIFICATION, root, [int(folder) if folder else None for folder in folders])
    return named_labels(folders, root)
