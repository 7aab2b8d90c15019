"""Hashes what each model's verdict rests on, so that a merge can tell a shard that is out of date."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from edgetpu_pipeline.commands.regress.baseline import BASELINE_FILE
from edgetpu_pipeline.commands.regress.plan import PlannedModel
from edgetpu_pipeline.data.choosing import sources_by_role
from edgetpu_pipeline.data.labels.discovery import describing_files
from edgetpu_pipeline.data.sources import sample_files
from edgetpu_pipeline.errors import PipelineError
from edgetpu_pipeline.importers.identity import model_hash
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.recipe.base import split_function
from edgetpu_pipeline.support.files import cache_folder, sha256, sha256_of_path

_SAMPLE_KEYS = ("calibration", "evaluation")


def input_hashes(models: Sequence[PlannedModel]) -> dict[str, str]:
    """Of each model's file and samples. A model whose files are not all on this machine is left out."""
    hashes = {}
    for model in models:
        try:
            recipe = Recipe.load(model.folder)
            source = None if recipe.model.is_relative_to(cache_folder()) else model_hash(recipe)
            others = [sha256_of_path(path) for path in _other_inputs(recipe, model.folder)]
            samples = list(_sample_hashes(recipe))
        except PipelineError:  # That model's own result says why.
            continue
        hashes[model.name] = sha256(repr((source, others, samples)).encode())
    return hashes


def baseline_hashes(models: Sequence[PlannedModel]) -> dict[str, str]:
    files = {model.name: model.folder / BASELINE_FILE for model in models}
    return {name: sha256_of_path(file) if file.is_file() else "" for name, file in files.items()}


def _sample_hashes(recipe: Recipe) -> Iterator[tuple[str, str]]:
    """By path, which may be a label. A data.yaml only points to its samples, and labels may lie beside their folder."""
    named = {role: path for role in _SAMPLE_KEYS if (path := getattr(recipe.data, role))}
    pinned = {role: None for role, path in named.items() if path.is_relative_to(cache_folder())}
    for source in sources_by_role(recipe.data.model_copy(update=pinned))[0].values():
        samples = sample_files(source)
        for file in (*samples, *describing_files(source.path, samples)):
            yield Path(os.path.relpath(file, source.path)).as_posix(), sha256_of_path(file)


def _other_inputs(recipe: Recipe, folder: Path) -> Iterator[Path]:
    """The recipe pins its downloads. A folder that holds the recipe would hold the run's own files too."""
    data = (value for key, value in recipe.data if not (key in _SAMPLE_KEYS and value and value.is_dir()))
    named = (*data, recipe.evaluate.metric, recipe.source.custom_objects)
    for reference in (each for each in (*named, *recipe.compiler.co_compile) if isinstance(each, Path)):
        path = Path((split_function(reference) or (reference,))[0])
        if path.is_absolute() and not path.is_relative_to(cache_folder()) and not folder.resolve().is_relative_to(path):
            yield path
