"""The most that the pipeline takes in. Each limit is stated here once, and docs/data.md#limits lists them all.

They lie far above real use, and turn a damaged or mistaken file into a quick refusal before it fills the memory.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, AnyStr, TypeVar

from edgetpu_pipeline.errors import InputError

T = TypeVar("T")

MIB, GIB = 1 << 20, 1 << 30


@dataclass(frozen=True)
class Limit:
    subject: str
    most: int
    unit: str
    remedy: str

    def __str__(self) -> str:
        if self.unit != "bytes":
            return f"{self.most:,} {self.unit}"
        return f"{self.most / GIB:g} GiB" if self.most >= GIB else f"{self.most / MIB:g} MiB"

    def check(self, amount: int, culprit: object) -> None:
        if amount > self.most:
            raise self.refusal(culprit)

    def check_file(self, path: Path) -> None:
        """Refuse a file that is too large. A missing or unreadable file is left for its reader to report."""
        try:
            size = path.stat().st_size
        except OSError:
            return
        self.check(size, path)

    def refusal(self, culprit: object) -> InputError:
        return InputError(f"{culprit} is over the limit of {self} for {self.subject}.", self.remedy)


_SMALLER_MODEL = "Check that this is the right file. The Edge TPU holds 8 MiB of weights, so give a smaller model."
_EXPORT_AGAIN = "The file is probably damaged. Export it again."
_UNPACK_YOURSELF = "Unpack the part that you need yourself, and give its path."
_RIGHT_FILE = "Check that this is the right file."

# Flatbuffers and protocol buffers can hold no more.
MODEL_SIZE = Limit("a model", 2 * GIB, "bytes", _SMALLER_MODEL)
MODEL_TEXT_SIZE = Limit("a model in text form", 512 * MIB, "bytes", "Save it in binary form.")
OPERATORS = Limit("a model", 100_000, "operators", "Export a smaller part of it, or one step of a long loop.")
TENSORS = Limit("a model", 500_000, "tensors", _EXPORT_AGAIN)
SUBGRAPHS = Limit("a model", 10_000, "subgraphs", _EXPORT_AGAIN)
TENSOR_SIZE = Limit("a tensor", 1 << 28, "elements", "Check --input-shape, or export the model for a smaller input.")
TENSOR_RANK = Limit("a tensor", 32, "axes", _EXPORT_AGAIN)
ATTACHMENTS_SIZE = Limit("the files attached to a .tflite", 64 * MIB, "bytes", "Export it without them.")

IMAGE_SIZE = Limit("an image", 178_956_970, "pixels", "Scale it down, or remove it.")  # Pillow's own.
# COCO's largest annotation file has under half of this.
TEXT_SIZE = Limit("a text, CSV, XML or JSON file", GIB, "bytes", "Give a file that describes only the samples in use.")
YAML_SIZE = Limit("a YAML file", 16 * MIB, "bytes", _RIGHT_FILE)
YAML_REPEATS = Limit("what aliases repeat in a YAML file", 1_000_000, "values", _RIGHT_FILE)
CLASSES = Limit("a list of names", 100_000, "classes", "Number the classes from 0, without large gaps.")

RECIPE_SIZE = Limit("a recipe", MIB, "bytes", "If it is a model, give it as --model.")
LOG_SIZE = Limit("a compiler's log", 64 * MIB, "bytes", "Give a .tflite file, or the log of one compilation.")
BASELINE_SIZE = Limit("a baseline", 16 * MIB, "bytes", "Delete it, and run `regress --update-baseline`.")

DOWNLOAD_SIZE = Limit("a download", 32 * GIB, "bytes", "Download it yourself, and give its path.")
ARCHIVE_SIZE = Limit("an archive's contents", 64 * GIB, "bytes", _UNPACK_YOURSELF)
ARCHIVE_FILES = Limit("an archive's contents", 2_000_000, "files", _UNPACK_YOURSELF)

NESTING = Limit("nesting", 100, "levels", "Check that this is the right one, and that no part of it holds itself.")


def check_shape(shape: Sequence[int], culprit: object) -> None:
    """Call this before making an array of a shape that a file gives."""
    TENSOR_RANK.check(len(shape), culprit)
    # An empty axis does not excuse the others, since a reduction removes it.
    if prod(abs(int(size)) or 1 for size in shape) > TENSOR_SIZE.most:
        raise TENSOR_SIZE.refusal(f"{culprit}, of the shape {tuple(map(int, shape))},")


def parse_nested(parse: Callable[[AnyStr], T], text: AnyStr, culprit: object) -> T:
    """Parse JSON, YAML or TOML with `parse`, and refuse a result that is nested too deeply."""
    try:
        document = parse(text)
    except RecursionError as error:
        raise NESTING.refusal(culprit) from error
    level: list[Any] = [document] if isinstance(document, dict | list) else []
    depth = values = 0
    while level:
        depth += 1
        values += sum(map(len, level))
        NESTING.check(depth, culprit)
        YAML_REPEATS.check(values - len(text), culprit)  # Without aliases, each value takes a character.
        contents = (item.values() if isinstance(item, dict) else item for item in level)
        level = [child for children in contents for child in children if isinstance(child, (dict, list))]
    return document
