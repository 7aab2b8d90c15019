"""`baseline.json`: what is accepted of a model. It holds no path and no time, so equal builds give equal files."""

import json
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, StrictFloat, StrictInt, ValidationError

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.records.base import Provenance, Record
from edgetpu_pipeline.support import limits
from edgetpu_pipeline.support.files import read_bytes

BASELINE_FILE = "baseline.json"
FORMAT_VERSION = 1

Better = Literal["higher", "lower"]

_REMEDY = "Fix it, restore it from version control, or delete it and run with --update-baseline."


class Reading(Record):
    """A figure that is watched. It may get worse by `noise`, or by `tolerance` where the user has set one."""

    name: str
    value: Annotated[StrictInt | StrictFloat, Field(gt=-1e300, lt=1e300)]
    unit: str = ""
    provenance: Provenance
    device: str | None = None
    better: Better
    noise: NonNegativeFloat = 0
    tolerance: NonNegativeFloat | None = None

    @property
    def key(self) -> tuple[str, Provenance, str | None]:
        """Readings are compared only where this is equal."""
        return self.name, self.provenance, self.device

    @property
    def label(self) -> str:
        return f"{self.name} ({self.provenance}{f' on {self.device}' if self.device else ''})"


class BaselinePort(Record):
    """An input or an output, as far as an application depends on it. Scales are read from the model, and may move."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    resize: str | None = None


class Contract(Record):
    inputs: tuple[BaselinePort, ...]
    outputs: tuple[BaselinePort, ...]
    front_inputs: tuple[BaselinePort, ...] = ()
    state: tuple[tuple[int, int], ...] = ()
    tail: str = "none"
    tail_outputs: tuple[BaselinePort, ...] = ()
    class_names: str | None = None  # A hash.


class SourceLayer(Record):
    """A layer of the source model that has weights."""

    layer: str
    weights: tuple[float, ...]  # A sketch: close weights give close sketches.


class OperatorPrint(Record):
    """Enough of a built model's operator to tell whether another build has the same one."""

    layer: str
    kind: str
    shape: tuple[int, ...]
    runs_on: Literal["edgetpu", "cpu"] = "edgetpu"
    weights: tuple[float, ...] = ()
    scale: float | None = None
    sqnr_db: float | None = None


class Baseline(Record):
    format_version: Literal[1]
    figures: tuple[Reading, ...] = Field(min_length=1)
    contract: Contract
    hashes: dict[str, str]
    settings: dict[str, str]
    tools: dict[str, str]
    methods: tuple[str, ...] = ()  # The quantization strategy, then the quantizer's methods that were kept.
    source_layers: tuple[SourceLayer, ...] = ()
    operators: tuple[OperatorPrint, ...]

    def text(self) -> str:
        """Return JSON with one figure, tensor or operator to a line, which keeps a diff short."""
        return _laid_out(self.model_dump(mode="json", exclude_defaults=True)) + "\n"


def load_baseline(file: Path) -> Baseline | None:
    if not file.exists():
        return None
    stored = _read_json(file)
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{file} has format {version}, from a later release.", "Upgrade edgetpu-pipeline.")
    try:
        baseline = Baseline.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the top"
        found = "" if isinstance(first["input"], dict | list) else f" (it is {first['input']!r:.40})"
        raise InputError(f"{file} is not a valid baseline. At {where}: {first['msg']}{found}.", _REMEDY) from error
    counts = Counter(reading.key for reading in baseline.figures)
    if twice := next((reading for reading in baseline.figures if counts[reading.key] > 1), None):
        raise InputError(f"{file} lists {twice.label} twice.", "Keep one of the two lines.")
    return baseline


def _read_json(file: Path) -> Any:
    limits.BASELINE_SIZE.check_file(file)
    try:
        return limits.parse_nested(partial(json.loads, object_pairs_hook=_without_repeats), read_bytes(file), file)
    except ValueError as error:
        raise InputError(f"{file} is not valid JSON: {error}.", _REMEDY) from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r} is given twice in one object")
        table[key] = value
    return table


def _laid_out(value: Any, indent: str = "") -> str:
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines, brackets = [f"{json.dumps(key)}: {_laid_out(item, inner)}" for key, item in value.items()], "{}"
    elif isinstance(value, list) and value:
        lines, brackets = [json.dumps(item) for item in value], "[]"
    else:
        return json.dumps(value)
    return f"{brackets[0]}\n" + ",\n".join(inner + line for line in lines) + f"\n{indent}{brackets[1]}"
