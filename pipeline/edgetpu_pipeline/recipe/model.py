"""The recipe as a whole, and how a file and flags become one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, PrivateAttr, ValidationError, field_validator, model_validator

from edgetpu_pipeline.recipe.base import Listed, Location, Section, split_function
from edgetpu_pipeline.recipe.board import BoardSection
from edgetpu_pipeline.recipe.compiler import CompilerSection
from edgetpu_pipeline.recipe.data import DataSection, EvaluateSection, PreprocessSection
from edgetpu_pipeline.recipe.file import read_toml
from edgetpu_pipeline.recipe.gates import GatesSection
from edgetpu_pipeline.recipe.invalidation import (
    EVALUATE,
    IMPORT,
    NOTHING,
    PREPARE,
    QUANTIZE,
    Invalidates,
    Stage,
    hash_sections,
)
from edgetpu_pipeline.recipe.messages import explain
from edgetpu_pipeline.recipe.source import Download, SourceSection
from edgetpu_pipeline.records.base import Task
from edgetpu_pipeline.records.mapping import HostName

RECIPE_FILE = "recipe.toml"
_NARROWEST_RANGE, _WIDEST_RANGE = 1e-12, 1e30

Effort = Literal["fast", "default", "best"]
IntegerType = Literal["uint8", "int8"]


class QuantizeSection(Section):
    effort: Annotated[Effort, QUANTIZE] = "default"
    requantize: Annotated[bool, PREPARE] = False
    infer_logits: Annotated[bool, QUANTIZE] = True
    float_head: Annotated[bool, QUANTIZE] = True
    ranges: Annotated[dict[str, tuple[float, float]], QUANTIZE] = Field(default_factory=dict)

    @field_validator("ranges")
    @classmethod
    def _ranges_hold_zero(cls, ranges: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        for name, (low, high) in ranges.items():
            if not (low <= 0 <= high and _NARROWEST_RANGE < high - low < _WIDEST_RANGE):
                raise ValueError(
                    f"should give {name!r} a lowest and a higher highest value, with 0 between or at an end"
                )
        return ranges


class OutputSection(Section):
    """A key that is None was not stated: the consumer decides, and failing that uint8 and a split tail."""

    folder: Annotated[Location | None, NOTHING] = None
    classes: Annotated[tuple[str, ...], PREPARE] = ()  # Those to keep, each by its name or number.
    input_type: Annotated[IntegerType | None, PREPARE] = None
    output_type: Annotated[IntegerType | None, PREPARE] = None
    front: Annotated[Literal["auto", "none"], PREPARE] = "auto"
    front_until: Annotated[str | None, PREPARE] = None
    tail: Annotated[Literal["split", "inline", "none"] | None, PREPARE] = None
    tail_from: Annotated[tuple[str, ...], Listed, PREPARE] = ()
    consumer: Annotated[Literal["frigate", "ultralytics", "pycoral"] | None, PREPARE] = None
    host: Annotated[HostName, PREPARE] = "usb3"  # For the estimate of a frame's time, and the choices made by it.
    frigate_model_type: Annotated[Literal["yolo-generic", "ssd"] | None, PREPARE] = None

    @field_validator("classes", mode="before")
    @classmethod
    def _classes_are_names_or_numbers(cls, value: Any) -> Any:
        items = value.split(",") if isinstance(value, str) else value if isinstance(value, list | tuple) else [value]
        if any(isinstance(item, bool) or not isinstance(item, str | int) or not str(item).strip() for item in items):
            raise ValueError("should list names or numbers of classes, such as person,car")
        return [str(item).strip() for item in items]

    @model_validator(mode="after")
    def _named_layers_need_a_tail(self) -> Self:
        if self.tail_from and self.tail == "none":
            raise ValueError("should not have both `tail_from` and a `tail` of none")
        return self


class Recipe(Section):
    """Everything that decides a build. Make one with `Recipe.load`, or from the keys of `recipe.toml`."""

    model_config = ConfigDict(use_enum_values=True)  # A dumped recipe holds plain strings.

    format_version: Annotated[Literal[1], NOTHING] = 1
    model: Annotated[Location, NOTHING]  # The hash of its content is in every key.
    name: Annotated[str, Invalidates(Stage.COMPILE, outdates_build=False)] = ""
    task: Annotated[Task | None, PREPARE] = None
    source: Annotated[SourceSection, IMPORT] = Field(default_factory=SourceSection)
    data: DataSection = Field(default_factory=DataSection)
    preprocess: Annotated[PreprocessSection, PREPARE] = Field(default_factory=PreprocessSection)
    quantize: QuantizeSection = Field(default_factory=QuantizeSection)
    output: OutputSection = Field(default_factory=OutputSection)
    compiler: CompilerSection = Field(default_factory=CompilerSection)
    evaluate: EvaluateSection = Field(default_factory=EvaluateSection)
    gates: Annotated[GatesSection, EVALUATE] = Field(default_factory=GatesSection)
    board: Annotated[BoardSection, NOTHING] = Field(default_factory=BoardSection)
    downloads: Annotated[dict[str, Download], NOTHING] = Field(default_factory=dict)
    _section_hashes: dict[str, str] = PrivateAttr(default_factory=dict)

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

    def __eq__(self, other: object) -> bool:
        """By the settings alone, wherever they came from."""
        return isinstance(other, Recipe) and dict(self) == dict(other)

    @property
    def out(self) -> Path:
        return self.output.folder or Path("build", self.name).absolute()

    @classmethod
    def load(cls, path: str | Path, overrides: Mapping[str, Any] | None = None) -> "Recipe":
        """Read a recipe file, or the one in a folder. `overrides` is as in `overridden`."""
        file = Path(path).expanduser()
        file = file / RECIPE_FILE if file.is_dir() else file
        folder = file.resolve().parent
        table = {"name": folder.name, **read_toml(file)}
        if overrides and "model" in overrides:
            table.setdefault("model", str(overrides["model"]))
        recipe = _validated(table, str(file), folder)
        recipe._section_hashes = hash_sections(table, cls)
        if overrides and "preprocess.preset" in overrides:  # It is a whole normalization, and replaces the file's.
            kept = recipe.preprocess.model_dump(exclude_unset=True, exclude={"mean", "std", "bgr"})
            recipe = recipe.model_copy(update={"preprocess": PreprocessSection(**kept)})
        return recipe.overridden(overrides or {})

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any]) -> "Recipe":
        """A recipe from dotted keys alone."""
        return _validated(_merged({}, keys), "The settings", Path())

    def overridden(self, keys: Mapping[str, Any]) -> "Recipe":
        """A copy with dotted keys such as "gates.max_accuracy_drop" set. Paths count from the current folder."""
        if not keys:
            return self
        copy = _validated(_merged(self.model_dump(exclude_unset=True) | {"name": self.name}, keys), "The flags", Path())
        copy._section_hashes = self._section_hashes
        return copy


def section_hashes(recipe: Recipe) -> dict[str, str]:
    """Of what the recipe's file says, without the flags. Empty if it did not come from a file."""
    return recipe._section_hashes


def _name_of(model: Path) -> str:
    if function := split_function(model):
        module, name = function
        return Path(module).stem if module.endswith(".py") else name
    model = model.parent if model.name == "saved_model.pb" else model
    return model.name if model.is_dir() else model.stem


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
