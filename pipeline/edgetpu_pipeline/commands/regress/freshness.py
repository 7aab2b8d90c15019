"""Hashes what each model's verdict rests on, so that a merge can tell a shard that is out of date."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from edgetpu_pipeline.commands.regress.baseline import BASELINE_FILE
from edgetpu_pipeline.commands.regress.plan import PlannedModel
from edgetpu_pipeline.errors import PipelineError
from edgetpu_pipeline.importers.identity import model_hash
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.recipe.base import split_function
from edgetpu_pipeline.support.files import cache_folder, sha256, sha256_of_path


def input_hashes(models: Sequence[PlannedModel]) -> dict[str, str]:
    """Of each model's file and samples. A model whose files are not all on this machine is left out."""
    hashes = {}
    for model in models:
        try:
            recipe = Recipe.load(model.folder)
            source = None if recipe.model.is_relative_to(cache_folder()) else model_hash(recipe)
            others = [sha256_of_path(path) for path in _other_inputs(recipe, model.folder)]
        except PipelineError:  # That model's own result says why.
            continue
        hashes[model.name] = sha256(repr((source, others)).encode())
    return hashes


def baseline_hashes(models: Sequence[PlannedModel]) -> dict[str, str]:
    files = {model.name: model.folder / BASELINE_FILE for model in models}
    return {name: sha256_of_path(file) if file.is_file() else "" for name, file in files.items()}


def _other_inputs(recipe: Recipe, folder: Path) -> Iterator[Path]:
    """The recipe pins its downloads. A folder that holds the recipe would hold the run's own files too."""
    named = (*dict(recipe.data).values(), recipe.evaluate.metric, recipe.source.custom_objects)
    for reference in (each for each in (*named, *recipe.compiler.co_compile) if isinstance(each, Path)):
        path = Path((split_function(reference) or (reference,))[0])
        if path.is_absolute() and not path.is_relative_to(cache_folder()) and not folder.resolve().is_relative_to(path):
            yield path
