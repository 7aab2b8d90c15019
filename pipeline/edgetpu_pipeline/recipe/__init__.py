"""What to build: one validated, typed value, from TOML and flags."""

from edgetpu_pipeline.recipe.model import RECIPE_FILE, Recipe

__all__ = ["RECIPE_FILE", "Recipe"]
