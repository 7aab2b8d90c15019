"""The `init` task."""

import shlex
from pathlib import Path

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.tasks.command import command
from edgetpu_pipeline.tasks.console import show, showing_progress
from edgetpu_pipeline.tasks.flag import Flag, RecipeFlags
from edgetpu_pipeline.tasks.flags import DATA_FLAGS, SOURCE_FLAGS

_OUT = Flag("out", "The recipe's folder or file. Default: models/NAME.", "output_path")


@command("init", *SOURCE_FLAGS, *DATA_FLAGS, _OUT)
def init(recipe: RecipeFlags, out: Path | None = None) -> None:
    """Write a commented recipe for a model."""
    from edgetpu_pipeline.commands.init import write_initial_recipe
    from edgetpu_pipeline.report.terminal import short_path

    if recipe.path or "model" not in recipe.overrides:
        raise InputError("init makes a new recipe from a model.", "Give --model PATH, and no --recipe.")
    with showing_progress():
        file = short_path(write_initial_recipe(recipe.load(), out))
    show(f"Wrote {file}. Check its [data] and [preprocess], then run:")
    show(f"  edgetpu-pipeline build-edgetpu --recipe {shlex.quote(file)}")
