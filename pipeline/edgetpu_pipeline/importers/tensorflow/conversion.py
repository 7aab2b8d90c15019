"""The work of the TensorFlow child: stage the source, and convert it to a float .tflite."""

import re
import sys
from contextlib import chdir
from pathlib import Path

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.source import Format
from edgetpu_pipeline.importers.tensorflow.bare_tensorflow import convert_to_float
from edgetpu_pipeline.importers.tensorflow.stage import stage
from edgetpu_pipeline.importers.tensorflow.staged import Staged
from edgetpu_pipeline.recipe.source import SourceSection
from edgetpu_pipeline.support import progress

_UNKNOWN_OPERATION = re.compile(r"Op type not registered '(\w+)'")
_BAD_WEIGHTS = re.compile(r"RestoreV2|checkpoint|variables\.(data|index)|sstable|Checksum does not match")


def convert(path: Path, format: Format, options: SourceSection, scratch: Path) -> tuple[bytes, Staged]:
    staged = stage(path, format, options, scratch)
    progress.announce(f"Converting {path.name}")
    try:
        with chdir(staged.folder):  # TensorFlow takes the brackets in a path for a pattern.
            return convert_to_float("."), staged
    except Exception as error:  # The converter raises nothing more specific.
        print(error, file=sys.stderr)  # In full, for the log.
        raise _explain(path, str(error).replace(str(scratch), str(path)), options) from error


def first_error(diagnostics: str) -> str:
    """The converter's first complaint, without the chain of call sites around it."""
    complaint = re.search(r"error: (?:loc\(.*\): )?(.+)", diagnostics)
    return (complaint[1] if complaint else diagnostics.strip().partition("\n")[0])[:400]


def _explain(path: Path, diagnostics: str, options: SourceSection) -> InputError:
    if unknown := _UNKNOWN_OPERATION.search(diagnostics):
        return InputError(
            f"{path} uses the operation {unknown[1]}, which comes from a library other than TensorFlow.",
            "Export the part of the model that does without it.",
        )
    if _BAD_WEIGHTS.search(diagnostics):
        return InputError(
            f"The weights of {path} are truncated, damaged or from another model: {first_error(diagnostics)}",
            "Copy or export the whole folder again.",
        )
    check = "Check that the model can take --input-shape. " if options.input_shapes else ""
    return InputError(
        f"TensorFlow cannot convert {path}: {first_error(diagnostics)}",
        f"{check}Export the network alone, for inference, without its pre- and post-processing.",
    )
