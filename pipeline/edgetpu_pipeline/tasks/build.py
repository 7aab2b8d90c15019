"""The `build-edgetpu` task."""

from edgetpu_pipeline.errors import GateError
from edgetpu_pipeline.tasks.command import command
from edgetpu_pipeline.tasks.console import show, showing_progress
from edgetpu_pipeline.tasks.flags import BUILD_FLAGS, Flag, RecipeFlags


@command("build-edgetpu", *BUILD_FLAGS, Flag("no-cache", "Run every stage again.", "switch"))
def build_edgetpu(recipe: RecipeFlags, no_cache: bool = False) -> int:
    """Build a checked, full-integer Edge TPU model.

    Give --model and --data, or --recipe. With neither, the bundled demo is built.
    """
    from edgetpu_pipeline import build
    from edgetpu_pipeline.report.terminal import summary
    from edgetpu_pipeline.stages.publish import NotCompiledError

    loaded = recipe.load()
    try:
        with showing_progress():
            report = build.build_edgetpu(loaded, use_cache=not no_cache)
    except NotCompiledError as error:
        show(summary(error.report, error.folder))
        raise
    show(summary(report, loaded.out))
    return 0 if report.passed else GateError.exit_code
