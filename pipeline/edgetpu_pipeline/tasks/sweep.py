"""The `sweep` task."""

from edgetpu_pipeline.errors import GateError
from edgetpu_pipeline.tasks.board import CONNECTION_FLAGS, TIMING_FLAGS, with_one_target
from edgetpu_pipeline.tasks.command import command
from edgetpu_pipeline.tasks.console import show, showing_progress
from edgetpu_pipeline.tasks.flags import BUILD_FLAGS, OUT, SIZE, Flag, RecipeFlags


@command(
    "sweep",
    Flag("sizes", "The input sizes to build, with commas: 256,320,192x320."),
    Flag("out", "The folder for the builds and the plot. Default: build/NAME-sweep.", "output_path", OUT.key),
    *(flag for flag in BUILD_FLAGS if flag not in (SIZE, OUT)),
    *CONNECTION_FLAGS,
    *TIMING_FLAGS,
)
def sweep(recipe: RecipeFlags, sizes: str = "") -> int:
    """Build several input sizes, and compare their accuracy, time and cache fit."""
    from edgetpu_pipeline.commands import sweep as sweeping
    from edgetpu_pipeline.report.sweep import sweep_summary

    parsed, loaded = sweeping.parse_sizes(sizes), with_one_target(recipe).load()
    folder = loaded.out if OUT.key in recipe.overrides else loaded.out.with_name(f"{loaded.out.name}-sweep")
    with showing_progress():
        result = sweeping.sweep(loaded, parsed, folder)
    show(sweep_summary(result, folder))
    return GateError.exit_code if any(row.outcome in ("error", "failed") for row in result.sizes) else 0
