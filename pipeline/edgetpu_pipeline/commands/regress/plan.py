"""Finds the models in a folder, and shares them out among shards."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from edgetpu_pipeline.commands.regress.baseline import BASELINE_FILE
from edgetpu_pipeline.commands.regress.results import Shard
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.recipe import RECIPE_FILE
from edgetpu_pipeline.support.files import sha256
from edgetpu_pipeline.version import __version__

MAX_SHARDS = 9999


class PlannedModel(NamedTuple):
    name: str  # Its folder, counted from the one that was searched.
    folder: Path


def find_models(folder: Path) -> list[PlannedModel]:
    """Every folder with a recipe. One with a baseline alone counts too, so that a lost recipe fails the run."""
    remedy = f"Give --folder the folder that holds your models, each in a folder of its own with a {RECIPE_FILE}."
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder.absolute()}.", remedy)
    models = [
        PlannedModel(
            _readable(found.relative_to(folder).as_posix() if found != folder else folder.resolve().name), found
        )
        for found in _model_folders(folder)
    ]
    if not models:
        raise InputError(f"There is no {RECIPE_FILE} under {folder.absolute()}.", remedy)
    if len({model.name for model in models}) < len(models):
        raise InputError(f"{folder} has a recipe, and so has a folder of the same name in it.", "Rename one of them.")
    return sorted(models)


def parse_shard(text: str) -> Shard:
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS:
        raise InputError(f"--shard is {text!r}.", f"Give i/n, such as 1/4: i from 1 to n, and n up to {MAX_SHARDS}.")
    return Shard(index=int(match[1]), count=int(match[2]))


def share_of(models: Sequence[PlannedModel], shard: Shard | None) -> Sequence[PlannedModel]:
    return models[shard.index - 1 :: shard.count] if shard else models


def plan_digest(models: Sequence[PlannedModel]) -> str:
    """Equal for the shards of one run, wherever each one's checkout lies."""
    recipes = [(model.name, _recipe_lines(model.folder / RECIPE_FILE)) for model in models]
    return sha256(repr((__version__, recipes)).encode())


def _recipe_lines(file: Path) -> list[bytes]:
    try:
        return file.read_bytes().splitlines()
    except OSError:  # That model's own result will say so.
        return []


def _model_folders(root: Path) -> Iterator[Path]:
    seen = set()
    for place, folders, files in os.walk(root, onerror=_unreadable, followlinks=True):
        real = Path(place).resolve()
        folders[:] = [] if real in seen else sorted(name for name in folders if not name.startswith("."))
        if real not in seen and (RECIPE_FILE in files or BASELINE_FILE in files):
            yield Path(place)
        seen.add(real)


def _unreadable(error: OSError) -> None:
    raise InputError(f"Cannot look for recipes in {error.filename}: {error.strerror}.", "Check its permissions.")


def _readable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()
