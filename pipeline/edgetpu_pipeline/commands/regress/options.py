"""How a regression run is to be made, and where its files go."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgetpu_pipeline.commands.regress.plan import parse_shard
from edgetpu_pipeline.commands.regress.results import Shard
from edgetpu_pipeline.errors import InputError

BUILDS_FOLDER = "builds"

_RECIPE_KEYS = {
    "board": "board.host",
    "device": "board.device",
    "compiler": "compiler.path",
    "require_compiler": "compiler.required",
}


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
