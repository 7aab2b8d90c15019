"""`--container`: works out what a task will read and write, and runs it in the image."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from edgetpu_pipeline.container.mounts import inside
from edgetpu_pipeline.container.toolchain import run_task
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.recipe import RECIPE_FILE, Recipe
from edgetpu_pipeline.recipe.base import split_function
from edgetpu_pipeline.support.demo import demo_recipe
from edgetpu_pipeline.support.files import cache_folder
from edgetpu_pipeline.support.progress import Step, listening
from edgetpu_pipeline.tasks.flags import RECIPE, Flag, RecipeFlags

Given = Mapping[Flag, Any]

_BUILDING = ("build-edgetpu", "sweep")  # To the other tasks, --out names a finished build.


def run_in_container(name: str, given: Given, recipe_flags: RecipeFlags | None) -> int:
    def announce(step: Step) -> None:
        print(f"{step.activity}, which takes a few minutes...", file=sys.stderr, flush=True)

    if recipe_flags and "board.local" in recipe_flags.overrides:
        raise InputError("--local needs this machine's Coral and folders, which a container lacks.", "Run it outside.")
    if recipe_flags and _means_the_demo(name, recipe_flags):
        given = {RECIPE: demo_recipe(), **given}  # The host's copy, so that the report's paths hold outside too.
    inputs, outputs = paths_of(name, given, recipe_flags)
    with listening(announce):
        return run_task([name, *command_line(given)], inputs, outputs, _writer(sys.stdout), _writer(sys.stderr))


def command_line(given: Given) -> list[str]:
    words = []
    for flag, value in _each(given):
        is_path = flag.kind.endswith("_path") or (flag.kind == "list" and Path(value).exists())
        text = _path_inside(Path(value)) if is_path else value
        words.append(f"--{flag.name}" if flag.kind == "switch" else f"--{flag.name}={text}")
    return words


def paths_of(name: str, given: Given, recipe_flags: RecipeFlags | None) -> tuple[list[Path], list[Path]]:
    """Return the paths that the task reads, and the folders that it writes in, including the current one."""
    inputs = [_located(value) for flag, value in _each(given) if flag.kind in ("input_path", "list")]
    written = [_located(value) for flag, value in _each(given) if flag.kind == "output_path"]
    outputs = [path.parent if path.suffix in (".toml", ".json", ".jsonl", ".html") else path for path in written]
    recipes: list[Recipe] = []
    # A recipe that does not load is left for the task itself to explain.
    if recipe_flags:
        with suppress(InputError):
            recipes.append(recipe_flags.load() if name in _BUILDING else recipe_flags.chosen_build(False)[0])
        outputs += [recipe.output.folder for recipe in recipes if recipe.output.folder]
    if name == "regress":
        by_name = {flag.name: value for flag, value in given.items()}
        for file in sorted(_located(by_name.get("folder", "models")).rglob(RECIPE_FILE)):
            outputs += [file.parent] if "update-baseline" in by_name else []
            with suppress(InputError):
                recipes.append(Recipe.load(file))
    inputs += [path for recipe in recipes for path in _paths_in(recipe.model_dump())]
    return [path for path in inputs if not path.is_relative_to(cache_folder())], [Path.cwd(), *outputs]


def _means_the_demo(name: str, flags: RecipeFlags) -> bool:
    may_name_a_build = "output.folder" in flags.overrides and name not in _BUILDING
    return not (flags.path or "model" in flags.overrides or may_name_a_build)


def _each(given: Given) -> Iterator[tuple[Flag, Any]]:
    for flag, value in given.items():
        yield from ((flag, item) for item in (value if flag.kind == "list" else [value]))


def _paths_in(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield _located(value)
    elif isinstance(value, dict | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(item)


def _located(reference: str | Path) -> Path:
    file, _ = split_function(reference) or (reference, None)
    return Path(os.path.abspath(os.path.expanduser(file)))  # noqa: PTH100, PTH111 - as a recipe does: links stay


def _path_inside(path: Path) -> str:
    return inside(path) if path.is_absolute() else path.as_posix()


def _writer(stream: TextIO) -> Callable[[bytes], None]:
    def write(chunk: bytes) -> None:
        stream.buffer.write(chunk)
        stream.buffer.flush()

    return write
