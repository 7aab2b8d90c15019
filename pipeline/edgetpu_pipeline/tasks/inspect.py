"""The `inspect` task."""

from dataclasses import replace
from pathlib import Path

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.tasks.command import command
from edgetpu_pipeline.tasks.console import show
from edgetpu_pipeline.tasks.flag import Flag
from edgetpu_pipeline.tasks.flags import TARGET_FLAGS


@command(
    "inspect",
    Flag("file", "A .tflite model, compiled or not, or a log of the compiler.", "input_path", positional=True),
    Flag("json", "Print everything, as JSON.", "switch"),
    Flag("operators", "List each operator of an uncompiled model, with its verdict.", "switch"),
    *(replace(flag, key=None) for flag in TARGET_FLAGS),
)
def inspect(
    file: Path,
    json: bool = False,
    operators: bool = False,
    compiler_version: str | None = None,
    multiple_subgraphs: bool = False,
) -> None:
    """Say what runs on the Edge TPU, what does not, and why.

    An uncompiled model gets a prediction, which needs no compiler. A compiled model or a log is read and explained.
    """
    from edgetpu_pipeline.edgetpu.inspection import inspect_file
    from edgetpu_pipeline.edgetpu.target.settings import Target
    from edgetpu_pipeline.recipe.compiler import LAST_COMPILER, major_version

    try:
        target = Target(major_version(compiler_version or LAST_COMPILER), multiple_subgraphs)
    except ValueError as error:
        raise InputError(f"--compiler-version is {compiler_version!r}.", f"It {error}.") from None
    found = inspect_file(file, target)
    if json:
        print(found.model_dump_json(indent=2, ensure_ascii=True))
    else:
        from edgetpu_pipeline.report.inspect.inspection import inspection_view

        show(inspection_view(found, file, operators))
