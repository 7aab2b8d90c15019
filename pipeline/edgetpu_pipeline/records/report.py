"""The report of one build, as `report.json` stores it."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.records.accuracy import Accuracy, SourceParity
from edgetpu_pipeline.records.base import Gate, Notice, Record
from edgetpu_pipeline.records.compilation import Compilation
from edgetpu_pipeline.records.device import DeviceRun
from edgetpu_pipeline.records.interface import Interface
from edgetpu_pipeline.records.mapping import Cost, Mapping
from edgetpu_pipeline.records.quantization import QuantizationSummary
from edgetpu_pipeline.records.rewrites import AppliedRewrite
from edgetpu_pipeline.support.files import read_bytes

REPORT_FILE = "report.json"
FORMAT_VERSION = 1

Role = Literal["quantized", "compiled", "co_compiled", "front", "tail", "compiler_log", "labels", "consumer", "program"]


class OutputFile(Record):
    role: Role
    name: str
    sha256: str
    size_bytes: int


class InputHashes(Record):
    """SHA-256 of each thing that went in. `recipe` covers the settings that shape the model, and no paths."""

    model: str
    recipe: str
    calibration: str | None = None
    evaluation: str | None = None


class Definitions(Record):
    """More hashes, by which a later command tells that the build is out of date."""

    recipe_sections: dict[str, str] = Field(default_factory=dict)  # As the recipe's file states them.
    made_by_code: str | None = None  # Of the imported model, where a user's code had a part in it.


class Report(Record):
    format_version: Literal[1] = 1
    name: str
    created: str  # ISO 8601, UTC.
    passed: bool  # No gate failed, in the build or in the last run on a device, nor did the compiler.
    gates: tuple[Gate, ...]
    notices: tuple[Notice, ...] = ()
    files: tuple[OutputFile, ...]
    interface: Interface
    accuracy: Accuracy | None = None
    parity: SourceParity | None = None
    compilation: Compilation
    cost: Cost
    device: DeviceRun | None = None
    device_failure: Gate | None = None  # Why the last checks on the Edge TPU ended before they had any figures.
    source_format: str
    hashes: InputHashes
    definitions: Definitions = Field(default_factory=Definitions)
    tools: dict[str, str]
    recipe: dict[str, Any]
    rewrites: tuple[AppliedRewrite, ...] = ()
    quantization: QuantizationSummary
    mapping: Mapping

    @property
    def compiled(self) -> bool:
        return self.compilation.status == "compiled"

    @property
    def failed_on_device(self) -> bool:
        return bool(self.device_failure or (self.device and not self.device.passed))

    def with_device_verdict(self, before: "Report") -> "Report":
        """`before` is a report of the same compiled files, so what a device showed of them still holds."""
        verdict = {"device": before.device, "device_failure": before.device_failure}
        return self.model_copy(update=verdict | {"passed": self.passed and not before.failed_on_device})

    def files_of(self, role: Role) -> tuple[OutputFile, ...]:
        return tuple(file for file in self.files if file.role == role)

    @classmethod
    def load(cls, path: str | Path) -> "Report":
        """Read `report.json`, or the one in a build's folder."""
        file = Path(path, REPORT_FILE) if Path(path).is_dir() else Path(path)
        try:
            stored = json.loads(read_bytes(file))
            if (version := stored["format_version"]) > FORMAT_VERSION:
                raise InputError(f"{file} has format {version}, from a later release.", "Upgrade edgetpu-pipeline.")
            return cls.model_validate(stored)
        except (ValidationError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"{file} is not a build's report, or it is damaged.", "Build the model again.") from error
