"""The `evaluate` task."""

from pathlib import Path

from edgetpu_pipeline.errors import GateError
from edgetpu_pipeline.tasks.command import command
from edgetpu_pipeline.tasks.console import show, showing_progress
from edgetpu_pipeline.tasks.flag import Flag, RecipeFlags
from edgetpu_pipeline.tasks.flags import DATA_FLAGS, SOURCE_FLAGS

_GATE = Flag(
    "max-accuracy-drop", "Exit with 1 if more points are lost, or another gate fails.", key="gates.max_accuracy_drop"
)


@command(
    "evaluate",
    Flag("file", "A .tflite model, float or quantized, but not compiled.", "input_path", positional=True),
    *SOURCE_FLAGS,
    *DATA_FLAGS,
    Flag("feed", "pixels or normalized. Default: pixels for a file that this tool built."),
    _GATE,
    Flag("json", "Print everything, as JSON.", "switch"),
)
def evaluate(file: Path, recipe: RecipeFlags, feed: str | None = None, json: bool = False) -> int:
    """Score any .tflite file on the CPU, with the NAME_tail.tflite that lies beside it.

    Give labelled samples with --eval. With --recipe or --model, the file is also compared with that source.
    """
    from edgetpu_pipeline.commands.evaluate import score_file

    with showing_progress():
        score = score_file(file, recipe.path, recipe.overrides, feed)
    if json:
        print(score.model_dump_json(indent=2, ensure_ascii=True))
    else:
        from edgetpu_pipeline.report.score import score_summary

        show(score_summary(score))
    failed = any(gate.status == "failed" for gate in score.gates)
    return GateError.exit_code if failed and _GATE.key in recipe.overrides else 0
