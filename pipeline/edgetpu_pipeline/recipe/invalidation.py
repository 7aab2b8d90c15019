"""Each recipe field declares the first stage that it invalidates. Cache keys and stored hashes are derived from that.

A field declares it with `Annotated[type, QUANTIZE]`, or inherits what its section declares in `Recipe`.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Any

from edgetpu_pipeline.recipe.base import Section
from edgetpu_pipeline.support.files import sha256


class Stage(IntEnum):
    """The cached stages, in order. What invalidates one invalidates all later ones too."""

    IMPORT = 1
    PREPARE = 2
    QUANTIZE = 3
    COMPILE = 4
    EVALUATE = 5
    NONE = 6


@dataclass(frozen=True)
class Invalidates:
    stage: Stage
    shapes_model: bool = True  # False for a permission or a path, which the report's hash of the recipe leaves out.
    outdates_build: bool = True  # False if a finished build still stands after the field is edited.


IMPORT, PREPARE, QUANTIZE, COMPILE, EVALUATE = map(Invalidates, list(Stage)[:-1])
NOTHING = Invalidates(Stage.NONE, outdates_build=False)


@cache
def declarations(model: type[Section], inherited: Invalidates | None = None) -> dict[tuple[str, ...], Invalidates]:
    """What each field invalidates, by its path, such as ("output", "tail"). One that declares nothing is a bug."""
    found: dict[tuple[str, ...], Invalidates] = {}
    for name, field in model.model_fields.items():
        declared = next((each for each in field.metadata if isinstance(each, Invalidates)), inherited)
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            found |= {(name, *path): each for path, each in declarations(field.annotation, declared).items()}
        elif declared is None:
            raise TypeError(f"{model.__name__}.{name} does not declare the stage that it invalidates")
        else:
            found[(name,)] = declared
    return found


def settings_for(stage: Stage, recipe: Section) -> dict[str, Any]:
    """The stated settings on which the result of `stage` depends, for its cache key."""
    return _stated(recipe, lambda declared: declared.stage <= stage)


def shaping_settings(recipe: Section) -> dict[str, Any]:
    """The stated settings that decide the quantized model's bytes."""
    return _stated(recipe, lambda declared: declared.stage <= Stage.QUANTIZE and declared.shapes_model)


def build_sections(model: type[Section]) -> dict[str, bool]:
    """Each section in which an edit can outdate a build, and whether all such keys in it shape the model."""
    stages: dict[str, list[Stage]] = {}
    for path, declared in declarations(model).items():
        if declared.outdates_build:
            stages.setdefault(path[0], []).append(declared.stage)
    return {name: max(found) <= Stage.QUANTIZE for name, found in stages.items()}


def hash_sections(table: dict[str, Any], model: type[Section]) -> dict[str, str]:
    """A hash of each of the `build_sections` in a recipe's file, whatever its comments, layout and order."""
    ignored = {path for path, declared in declarations(model).items() if not declared.outdates_build}

    def hashed(name: str) -> str:
        if isinstance(section := table.get(name, {}), dict):
            section = {key: value for key, value in section.items() if (name, key) not in ignored}
        return sha256(json.dumps(section, sort_keys=True, default=str).encode())

    return {name: hashed(name) for name in build_sections(model)}


def _stated(recipe: Section, wanted: Callable[[Invalidates], bool]) -> dict[str, Any]:
    include: dict[str, Any] = {}
    for (name, *key), declared in declarations(type(recipe)).items():
        if wanted(declared):
            include[name] = {*include.get(name, ()), *key} or True
    # Defaults are left out, so that a key added by a later release does not change a stored hash.
    stated = recipe.model_dump(mode="json", include=include, exclude_defaults=True)
    return {name: value for name, value in stated.items() if value}
