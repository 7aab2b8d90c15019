"""Plans a run: its options, the models in its folder, and each shard's share of them."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from edgetpu_pipeline.commands.regress.baseline import BASELINE_FILE
from edgetpu_pipeline.commands.regress.results import Shard
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.recipe import RECIPE_FILE
from edgetpu_pipeline.support.files import sha256
from edgetpu_pipeline.version import __version__

BUILDS_FOLDER = "builds"

_RECIPE_KEYS = {
    "board": "board.host",
    "device": "board.device",
    "compiler": "compiler.path",
    "require_compiler": "compiler.required",
}

MAX_SHARDS = 9999


@dataclass(frozen=True)
class Options:
    folder: Path = Path("models")
    out: Path = Path("build", "nightly")
    history: Path | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)  # Dotted keys, set in every recipe.
    downloads: bool = False
    update_baseline: bool = False
    drop_unmeasured: bool = False
    jobs: int = 1
    shard: Shard | None = None
    timeout: int = 3600

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any], merging: bool) -> "Options":
        if merging and (unused := sorted(flags.keys() - {"out", "history"})):
            flag = unused[0].replace("_", "-")
            raise InputError(f"--merge builds nothing, so --{flag} would have no effect.", "Give it to the shards.")
        if "drop_unmeasured" in flags and "update_baseline" not in flags:
            raise InputError("--drop-unmeasured only applies to an update.", "Add --update-baseline.")
        return cls(
            **{name: value for name, value in flags.items() if name not in (*_RECIPE_KEYS, "shard")},
            overrides={key: flags[name] for name, key in _RECIPE_KEYS.items() if name in flags},
            shard=parse_shard(flags["shard"]) if "shard" in flags else None,
        )

    @property
    def history_file(self) -> Path:
        return self.history or self.out / "history.jsonl"

    @property
    def uses_board(self) -> bool:
        return "board.host" in self.overrides or "board.device" in self.overrides


def build_folder(out: Path, model: str) -> Path:
    return out / BUILDS_FOLDER / model


class PlannedModel(NamedTuple):
    name: str  # Its folder, counted from the one that was searched.
    folder: Path


def find_models(folder: Path) -> list[PlannedModel]:
    """Find every folder with a recipe or a baseline, so that a lost recipe fails the run."""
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
    """Hash the recipes. All shards of one run get the same hash, wherever their checkouts are."""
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
