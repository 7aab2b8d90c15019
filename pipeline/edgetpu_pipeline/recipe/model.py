"""The recipe as a whole, and how a file and flags become one."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.files import read_bytes
from edgetpu_pipeline.recipe.base import Location, Section, split_function
from edgetpu_pipeline.recipe.board import BoardSection
from edgetpu_pipeline.recipe.compiler import CompilerSection
from edgetpu_pipeline.recipe.data import DataSection, EvaluateSection, PreprocessSection
from edgetpu_pipeline.recipe.gates import GatesSection
from edgetpu_pipeline.recipe.messages import explain
from edgetpu_pipeline.recipe.source import Download, SourceSection

RECIPE_FILE = "recipe.toml"
MAX_RECIPE_BYTES = 1 << 20

Task = Literal["classification", "segmentation", "detection", "regression", "other"]
Effort = Literal["fast", "default", "best"]
IntegerType = Literal["uint8", "int8"]


class QuantizeSection(Section):
    effort: Effort = "default"
    requantize: bool = False


class OutputSection(Section):
    """A key that is None was not stated: the consumer decides, and failing that uint8 and a split tail."""

    folder: Location | None = None
    input_type: IntegerType | None = None
    output_type: IntegerType | None = None
    tail: Literal["split", "inline", "none"] | None = None
    consumer: Literal["frigate", "ultralytics", "pycoral"] | None = None


class Recipe(Section):
    """Everything that decides a build. Make one with `Recipe.load`, or from the keys of `recipe.toml`."""

    format_version: Literal[1] = 1
    model: Location
    name: str = ""
    task: Task | None = None
    source: SourceSection = Field(default_factory=SourceSection)
    data: DataSection = Field(default_factory=DataSection)
    preprocess: PreprocessSection = Field(default_factory=PreprocessSection)
    quantize: QuantizeSection = Field(default_factory=QuantizeSection)
    output: OutputSection = Field(default_factory=OutputSection)
    compiler: CompilerSection = Field(default_factory=CompilerSection)
    evaluate: EvaluateSection = Field(default_factory=EvaluateSection)
    gates: GatesSection = Field(default_factory=GatesSection)
    board: BoardSection = Field(default_factory=BoardSection)
    downloads: dict[str, Download] = Field(default_factory=dict)

    @field_validator("data", mode="before")
    @classmethod
    def _data_may_be_one_path(cls, value: Any) -> Any:
        return {"calibration": value} if isinstance(value, str | Path) else value

    @field_validator("name")
    @classmethod
    def _name_fits_in_a_file_name(cls, name: str) -> str:
        if name in (".", "..") or len(name.encode()) > 180 or any(c in "/\\" or c < " " for c in name):
            raise ValueError("should be usable as a file name, of 180 bytes at most")
        return name

    @model_validator(mode="after")
    def _named_after_the_model(self) -> Self:
        if not self.name:
            object.__setattr__(self, "name", _name_of(self.model))
        return self

    @property
    def out(self) -> Path:
        return self.output.folder or Path("build", self.name).absolute()

    @classmethod
    def load(cls, path: str | Path, overrides: Mapping[str, Any] | None = None) -> "Recipe":
        """Read a recipe file, or the one in a folder. `overrides` is as in `overridden`."""
        file = Path(path).expanduser()
        file = file / RECIPE_FILE if file.is_dir() else file
        folder = file.resolve().parent
        table = {"name": folder.name, **_read_toml(file)}
        if overrides and "model" in overrides:
            table.setdefault("model", str(overrides["model"]))
        return _validated(table, str(file), folder).overridden(overrides or {})

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any]) -> "Recipe":
        """A recipe from dotted keys alone."""
        return _validated(_merged({}, keys), "The settings", Path())

    def overridden(self, keys: Mapping[str, Any]) -> "Recipe":
        """A copy with dotted keys such as "gates.max_accuracy_drop" set. Paths count from the current folder."""
        if not keys:
            return self
        return _validated(_merged(self.model_dump(exclude_unset=True) | {"name": self.name}, keys), "The flags", Path())


def _name_of(model: Path) -> str:
    if function := split_function(model):
        module, name = function
        return Path(module).stem if module.endswith(".py") else name
    model = model.parent if model.name == "saved_model.pb" else model
    return model.name if model.is_dir() else model.stem


def _read_toml(file: Path) -> dict[str, Any]:
    if not file.is_file():
        raise InputError(f"There is no recipe at {file}.", "Check the path, or write one with `init --model PATH`.")
    if file.stat().st_size > MAX_RECIPE_BYTES:
        raise InputError(f"{file} is over 1 MiB, too large for a recipe.", "If it is a model, give it as --model.")
    try:
        return tomllib.loads(read_bytes(file).decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text.", "Save it as UTF-8; a model goes after --model.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{file} is not valid TOML: {error}.",
            'Mend that line. Text needs straight quotes ("), paths forward slashes, and decimals a point.',
        ) from error


def _merged(table: dict[str, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
    for dotted, value in keys.items():
        *sections, key = dotted.split(".")
        section = table
        for name in sections:
            section = section.setdefault(name, {})
        section[key] = value
    return table


def _validated(table: dict[str, Any], label: str, folder: Path) -> Recipe:
    try:
        stated = {"downloads": table.get("downloads", {})}
        downloads = _Downloads.model_validate(stated, context={"folder": folder}).downloads
        folders = {name: download.folder for name, download in downloads.items()}
        return Recipe.model_validate(table, context={"folder": folder, "downloads": folders})
    except ValidationError as error:
        raise explain(error, Recipe, label) from error


class _Downloads(Section):
    """Read first, since the other sections' paths may point into them."""

    downloads: dict[str, Download]
