"""What a flag is, and how flags make up a recipe."""

import keyword
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from edgetpu_pipeline.errors import InputError

if TYPE_CHECKING:
    from edgetpu_pipeline.recipe import Recipe


@dataclass(frozen=True)
class Flag:
    """One flag of a task. With a `key`, it overrides that key of the recipe, and the task never sees it."""

    name: str
    help: str
    kind: Literal["text", "switch", "list", "integer", "number", "input_path", "output_path"] = "text"
    key: str | None = None
    positional: bool = False
    convert: Callable[[Any], Any] | None = None

    @property
    def parameter(self) -> str:
        name = self.name.replace("-", "_")
        return f"{name}_" if keyword.iskeyword(name) else name

    def parse(self, given: Any) -> Any:
        if self.kind in ("integer", "number"):
            try:
                given = int(given) if self.kind == "integer" else float(given)
            except ValueError:
                wanted = "a whole number" if self.kind == "integer" else "a number"
                raise InputError(f"--{self.name} is {given!r}.", f"Give {wanted}.") from None
        elif self.kind in ("input_path", "output_path"):
            if not str(given):
                raise InputError(f"--{self.name} is empty.", "Give a path, or leave the flag out.")
            given = Path(given)
        return self.convert(given) if self.convert else given


@dataclass(frozen=True)
class RecipeFlags:
    """What `--recipe` and the flags with a key said."""

    path: Path | None
    overrides: Mapping[str, Any]

    def load(self) -> "Recipe":
        """The recipe named, else the one that the flags make up, else the demo."""
        from edgetpu_pipeline.recipe import Recipe
        from edgetpu_pipeline.support.demo import demo_recipe

        if self.path is None and "model" in self.overrides:
            return Recipe.from_keys(self.overrides)
        return Recipe.load(self.path or demo_recipe(), self.overrides)


RECIPE = Flag("recipe", "A recipe.toml, or its folder. Other flags override it.", "input_path")
