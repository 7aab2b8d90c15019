"""The tasks that examine a model without building it: `inspect`, `diagnose` and `evaluate`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from edgetpu_pipeline.errors import GateError, InputError
from edgetpu_pipeline.tasks.command import command
from edgetpu_pipeline.tasks.console import show, showing_progress
from edgetpu_pipeline.tasks.flags import DATA_FLAGS, HOST, QUANTIZE_FLAGS, SOURCE_FLAGS, TARGET_FLAGS, Flag, RecipeFlags

if TYPE_CHECKING:
    from edgetpu_pipeline.records.base import Record
    from edgetpu_pipeline.records.mapping import HostName

_JSON = Flag("json", "Print everything, as JSON.", "switch")
_GATE = Flag(
    "max-accuracy-drop", "Exit with 1 if more points are lost, or another gate fails.", key="gates.max_accuracy_drop"
)


@command(
    "inspect",
    Flag("file", "A .tflite model, compiled or not, or a log of the compiler.", "input_path", positional=True),
    _JSON,
    Flag("operators", "List each operator of an uncompiled model, with its verdict.", "switch"),
    *(replace(flag, key=None) for flag in (*TARGET_FLAGS, HOST)),
)
def inspect(
    file: Path,
    json: bool = False,
    operators: bool = False,
    compiler_version: str | None = None,
    multiple_subgraphs: bool = False,
    host: "HostName" = "usb3",
) -> None:
    """Say what runs on the Edge TPU, what does not, and why.

    An uncompiled model gets a prediction, which needs no compiler. A compiled model or a log is read and explained.
    """
    from edgetpu_pipeline.edgetpu.inspection import inspect_file
    from edgetpu_pipeline.edgetpu.target.hosts import HOSTS
    from edgetpu_pipeline.edgetpu.target.settings import Target
    from edgetpu_pipeline.recipe.compiler import LAST_COMPILER, major_version

    try:
        target = Target(major_version(compiler_version or LAST_COMPILER), multiple_subgraphs)
    except ValueError as error:
        raise InputError(f"--compiler-version is {compiler_version!r}.", f"It {error}.") from None
    if host not in HOSTS:
        raise InputError(f"--host is {host!r}.", f"Give one of {', '.join(HOSTS)}.")
    found = inspect_file(file, target, host)
    if json:
        _print_json(found)
    else:
        from edgetpu_pipeline.report.inspect.inspection import inspection_view

        show(inspection_view(found, file, operators))


@command(
    "diagnose",
    *SOURCE_FLAGS,
    *DATA_FLAGS,
    *QUANTIZE_FLAGS,
    Flag("quantized", "A quantized model, in any format, that was made from --model.", "input_path"),
    Flag("all-layers", "List every layer, in order.", "switch"),
    _JSON,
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
        _print_json(diagnosis)
    else:
        show(diagnosis_summary(diagnosis, all_layers))


@command(
    "evaluate",
    Flag("file", "A .tflite model, float or quantized, but not compiled.", "input_path", positional=True),
    *SOURCE_FLAGS,
    *DATA_FLAGS,
    Flag("feed", "pixels or normalized. Default: pixels for a file that this tool built."),
    _GATE,
    _JSON,
)
def evaluate(file: Path, recipe: RecipeFlags, feed: str | None = None, json: bool = False) -> int:
    """Score any .tflite file on the CPU, with any front and tail in the same folder.

    Give labelled samples with --eval. With --recipe or --model, the file is also compared with that source.
    """
    from edgetpu_pipeline.commands.evaluate import score_file

    with showing_progress():
        score = score_file(file, recipe.path, recipe.overrides, feed)
    if json:
        _print_json(score)
    else:
        from edgetpu_pipeline.report.score import score_summary

        show(score_summary(score))
    failed = any(gate.status == "failed" for gate in score.gates)
    return GateError.exit_code if failed and _GATE.key in recipe.overrides else 0


def _print_json(record: "Record") -> None:
    print(record.model_dump_json(indent=2, ensure_ascii=True))
