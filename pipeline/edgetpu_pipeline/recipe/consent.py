"""A recipe is code. The copy in a report may have come from anyone, so it runs nothing without the user's consent.

The user has consented if they state the same setting, give --trust-code, or made that build in that folder.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.recipe.base import split_function
from edgetpu_pipeline.recipe.model import Recipe
from edgetpu_pipeline.support.files import cache_folder, sha256

TRUST_CODE = "source.trust_code"
_CODE_KEYS = (TRUST_CODE, "source.custom_objects")


def code_settings(recipe: Recipe) -> dict[str, Any]:
    """The settings that make reading the model or the samples run Python, by their dotted keys."""
    return {
        key: value
        for key, value in _flattened(recipe.model_dump(exclude_defaults=True))
        if key in _CODE_KEYS or (isinstance(value, Path) and split_function(value))
    }


def remember_consent(stored: Mapping[str, Any], folder: Path) -> None:
    """Note, in the user's own cache, that they ran this recipe into this folder."""
    with suppress(OSError):  # They will then be asked again.
        marker = _marker(_validated(stored, folder), folder)
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


def stored_recipe(stored: Mapping[str, Any], folder: Path) -> Recipe:
    """A report's recipe. It never chooses a board, and another's chooses neither a compiler nor a download."""
    recipe = _validated(stored, folder)
    if _marker(recipe, folder).exists():
        return recipe
    return recipe.model_copy(update={"compiler": recipe.compiler.model_copy(update={"path": None}), "downloads": {}})


def check_consent(recipe: Recipe, stated: Mapping[str, Any], stored: Mapping[str, Any], folder: Path) -> None:
    """`recipe` is about to be run. It was made of the keys that the user `stated`, and of a report's `stored` ones."""
    unstated = {key: value for key, value in code_settings(recipe).items() if stated.get(key) != value}
    if unstated and not stated.get(TRUST_CODE) and not _marker(_validated(stored, folder), folder).exists():
        key, value = next(iter(unstated.items()))
        raise InputError(
            f"The report in {folder} asks to run code (`{key}` is {value}), and you did not build it there.",
            "If you trust it, add --trust-code. Or give your own --recipe, or to a device's checks --skip-accuracy.",
        )


def _validated(stored: Mapping[str, Any], folder: Path) -> Recipe:
    try:
        return Recipe.model_validate({**stored, "board": {}})
    except ValidationError as error:
        raise InputError(f"The recipe in the report in {folder} is damaged.", "Build the model again.") from error


def _marker(recipe: Recipe, folder: Path) -> Path:
    consented = (folder.resolve(), recipe.model, code_settings(recipe), recipe.compiler.path, recipe.downloads)
    return cache_folder() / "consent" / sha256(ascii(consented).encode())


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
