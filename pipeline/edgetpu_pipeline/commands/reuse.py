"""Decides whether the build in a folder is still that of a recipe, for the tasks that do not set out to build."""

from collections.abc import Iterable
from pathlib import Path

from edgetpu_pipeline.build import build_edgetpu
from edgetpu_pipeline.data.dataset import check_data
from edgetpu_pipeline.edgetpu.compiler.run import find_compiler
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.identity import model_hash
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.recipe.base import split_function
from edgetpu_pipeline.recipe.consent import TRUST_CODE, check_consent, code_settings, stored_recipe
from edgetpu_pipeline.recipe.invalidation import build_sections
from edgetpu_pipeline.recipe.model import section_hashes
from edgetpu_pipeline.records.report import Report
from edgetpu_pipeline.selftest.findings import digest, load_selftest
from edgetpu_pipeline.stages.load import open_inputs
from edgetpu_pipeline.stages.publish import previous_report

_SHAPING_SECTIONS = [name for name, shapes in build_sections(Recipe).items() if shapes and name != "task"]
_OTHER_SECTIONS = [name for name, shapes in build_sections(Recipe).items() if not shapes]


def ensure_built(recipe: Recipe) -> Report:
    """The build in the recipe's folder. It is made first if there is none, or if what it was made from has changed."""
    report = previous_report(recipe.out)
    if report is None:
        return build_edgetpu(recipe)
    if not source_is_there(recipe):
        return report
    built = stored_recipe(report.recipe, recipe.out)
    has_new_model = model_hash(recipe) != report.hashes.model
    if has_new_model and recipe.model != built.model:  # The build's flags were meant for another model.
        return build_edgetpu(recipe)
    edited = _edited_sections(recipe, report)
    again = _to_build_again(recipe, report, edited)
    check_consent(again, code_settings(recipe), report.recipe, recipe.out)
    is_outdated = bool(edited) or _predates_faults(report)
    is_stale = has_new_model or (
        _samples_are_there(again) and ((is_outdated and _can_finish(again)) or _has_new_inputs(again, report))
    )
    return build_edgetpu(again) if is_stale else report


def as_built(recipe: Recipe, report: Report, reads_source: bool = True) -> Recipe:
    """The source has to be read and fed as the build did, though this command may lack the flags that said how."""
    built = stored_recipe(report.recipe, recipe.out)
    for name in _SHAPING_SECTIONS:
        for key, value in getattr(recipe, name).model_dump(exclude_defaults=True).items():
            is_a_permission = f"{name}.{key}" == TRUST_CODE
            if not (isinstance(value, Path) or is_a_permission) and value != getattr(getattr(built, name), key):
                raise InputError(f"The build in {recipe.out} was made with another {name}.{key}.", "Build it again.")
    completed = _completed(recipe, built, (*_SHAPING_SECTIONS, "data", "evaluate"))
    if reads_source:
        check_consent(completed, code_settings(recipe), report.recipe, recipe.out)
    return completed.model_copy(update={"task": recipe.task or built.task})


def source_is_there(recipe: Recipe) -> bool:
    """A build may have been copied to a machine that lacks it."""
    if function := split_function(recipe.model):
        return not function[0].endswith(".py") or Path(function[0]).exists()
    return recipe.model.exists()


def _edited_sections(recipe: Recipe, report: Report) -> list[str]:
    """Those that the recipe's file now states otherwise. One that shapes the model is an error."""
    then, now = report.definitions.recipe_sections, section_hashes(recipe)
    edited = [name for name in now if name in then and then[name] != now[name]]
    if shaping := [name for name in edited if name not in _OTHER_SECTIONS]:
        # To build here could lose a flag that the build was given.
        raise InputError(f"The recipe's `{shaping[0]}` has changed since the build in {recipe.out}.", "Build it again.")
    return edited


def _to_build_again(recipe: Recipe, report: Report, edited: list[str]) -> Recipe:
    """The recipe with the flags of its build, except in the sections that were edited."""
    built = stored_recipe(report.recipe, recipe.out)
    again = _completed(as_built(recipe, report), built, _OTHER_SECTIONS)
    if recipe.model == built.model and built.data.calibration:  # Other samples are then only for a device's checks.
        again = again.model_copy(update={"data": built.data})
    again = again.model_copy(update={name: getattr(recipe, name) for name in edited})
    # A compiled build must not give way to one that is not.
    required = again.compiler.required or report.compiled
    return again.overridden({"output.folder": recipe.out, "compiler.required": required})


def _completed(recipe: Recipe, built: Recipe, sections: Iterable[str]) -> Recipe:
    """`recipe`, with the build's value for each key of these sections that it does not state."""
    stated = {name: getattr(recipe, name).model_dump(exclude_defaults=True) for name in sections}
    return recipe.model_copy(update={name: getattr(built, name).model_copy(update=stated[name]) for name in stated})


def _predates_faults(report: Report) -> bool:
    """Whether `selftest` has found faulty forms that the build did not know of."""
    selftest = load_selftest()
    return selftest is not None and selftest.found_faults and report.tools.get("selftest") != digest(selftest)


def _samples_are_there(recipe: Recipe) -> bool:
    try:
        check_data(recipe)
    except InputError:
        return False
    return True


def _can_finish(recipe: Recipe) -> bool:
    return not recipe.compiler.required or find_compiler(recipe.compiler.path) is not None


def _has_new_inputs(recipe: Recipe, report: Report) -> bool:
    with open_inputs(recipe) as inputs:
        then, now = report.hashes, inputs.hashes
        return (
            (then.calibration, then.evaluation) != (now.calibration, now.evaluation)
            or report.interface.class_names != inputs.dataset.class_names
            or report.definitions.made_by_code not in (None, inputs.definitions.made_by_code)
        )
