"""Finds the calibration and the evaluation part of a data set that holds both."""

import re
from pathlib import Path

from edgetpu_pipeline.data.folders import contents, is_image_folder
from edgetpu_pipeline.data.text import read_yaml
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.support.files import as_on_disk

YAML_SUFFIXES = (".yaml", ".yml")

# In order of preference.
CALIBRATION_NAMES = ("calibration", "calib", "train", "training")
EVALUATION_NAMES = ("evaluation", "eval", "val", "valid", "validation", "test", "testing")


def split_name(name: str) -> str:
    """Return a folder's name without its year or the like: `val` for `Val2017` and `val_images`."""
    return re.sub(r"[_ -]?(\d{4}|set|data|images)$", "", name.casefold())


def is_split(name: str) -> bool:
    return split_name(name) in CALIBRATION_NAMES + EVALUATION_NAMES


def parts_of(path: Path) -> tuple[Path, Path] | None:
    """Return the two parts, if `path` is a YOLO data.yaml or a folder with the likes of train/ and val/."""
    if path.suffix.lower() in YAML_SUFFIXES and path.is_file():
        return _described_parts(path)
    if not path.is_dir():
        return None
    folders, _ = contents(path)
    for level in (folders, *(contents(folder)[0] for folder in folders if is_image_folder(folder.name))):
        by_name = {split_name(folder.name): folder for folder in level}
        calibration = next((by_name[name] for name in CALIBRATION_NAMES if name in by_name), None)
        evaluation = next((by_name[name] for name in EVALUATION_NAMES if name in by_name), None)
        if calibration and evaluation:
            return calibration, evaluation
    return None


def _described_parts(file: Path) -> tuple[Path, Path]:
    """Read both splits from a data.yaml. They are the same path if it names only one."""
    table = read_yaml(file)
    table = table if isinstance(table, dict) else {}
    keys = [key for key in ("train", "val", "valid", "test") if table.get(key)]
    if not keys:
        raise InputError(f"{file} has neither `train` nor `val`.", "Give a YOLO data.yaml, or the folder of images.")
    base = str(table.get("path") or "").replace("\\", "/")
    first, second = (_described_path(file, base, key, table[key]) for key in (keys * 2)[:2])
    return first, second


def _described_path(file: Path, base: str, key: str, value: object) -> Path:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if not isinstance(value, str):
        raise InputError(f"`{key}` in {file} is not one path.", "Name the folders with --data and --eval instead.")
    relative = value.replace("\\", "/")
    # `path` is often that of the machine that trained, and Roboflow writes a `../` too many.
    candidates = (file.parent / base / relative, file.parent / relative, file.parent / relative.removeprefix("../"))
    if found := next((path for path in map(as_on_disk, candidates) if path.exists()), None):
        return found.resolve()
    raise InputError(
        f"`{key}` in {file} is {value}, which does not exist.", "Correct the path, which is relative to that file."
    )
