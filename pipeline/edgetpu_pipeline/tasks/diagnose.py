"""The `diagnose` task."""

from pathlib import Path

from edgetpu_pipeline.tasks.command import command
from edgetpu_pipeline.tasks.console import show, showing_progress
from edgetpu_pipeline.tasks.flag import Flag, RecipeFlags
from edgetpu_pipeline.tasks.flags import DATA_FLAGS, QUANTIZE_FLAGS, SOURCE_FLAGS


@command(
    "diagnose",
    *SOURCE_FLAGS,
    *DATA_FLAGS,
    *QUANTIZE_FLAGS,
    Flag("quantized", "A quantized model, in any format, that was made from --model.", "input_path"),
    Flag("all-layers", "List every layer, in order.", "switch"),
    Flag("json", "Print everything, as JSON.", "switch"),
)
def diagnose(recipe: RecipeFlags, quantized: Path | None = None, all_layers: bool = False, json: bool = False) -> None:
    """Say which layers lose the accuracy, why, and what to do.

    With labelled samples, it also checks the preprocessing and the label offset on the float model.
    """
    from edgetpu_pipeline.commands import diagnose as work
    from edgetpu_pipeline.report.diagnosis import diagnosis_summary

    with showing_progress():
        diagnosis = work.diagnose(recipe.load(), quantized)
    if json:
        print(diagnosis.model_dump_json(indent=2, ensure_ascii=True))
    else:
        show(diagnosis_summary(diagnosis, all_layers))
