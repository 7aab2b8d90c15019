"""What a release holds: a build's files, checked against its report, and what an application needs to run them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edgetpu_pipeline.consumers.standalone import PROGRAM, standalone_program
from edgetpu_pipeline.edgetpu.compiler.compiled import CUSTOM_CODE
from edgetpu_pipeline.errors import GateError, InputError, ToolError
from edgetpu_pipeline.graph import read_graph
from edgetpu_pipeline.records.report import Report
from edgetpu_pipeline.runtime.manifest import model_files
from edgetpu_pipeline.support.files import read_bytes, sha256

MANIFEST = "model.json"
_INSTALL_COMPILER = (
    "Get the compiler with `edgetpu-pipeline install-compiler`, and build again. "
    "Or compile it elsewhere, and take the file back with `edgetpu-pipeline adopt`."
)
_PACKAGE = Path(__file__).parents[1]
# Shipped as they are. coral_model.py holds all but the first too; earlier applications import them by these names.
_PROGRAMS = (
    "runtime/example.py",
    "runtime/runner.py",
    "runtime/resize.py",
    "runtime/boxes.py",
)


def check_deployable(report: Report) -> None:
    if failed := [gate for gate in report.gates if gate.status == "failed"]:
        raise GateError(
            f"{report.name} is not deployed, because its build failed: {' '.join(gate.message for gate in failed)}",
            "Fix that, or relax the gate, and build again.",
        )
    check_compiled(report)


def check_compiled(report: Report, otherwise: str = "") -> None:
    if not (report.compiled and report.files_of("compiled")):
        remedy = report.compilation.remedy if report.compilation.status == "failed" else _INSTALL_COMPILER
        raise ToolError(
            f"{report.name} is not compiled, so it would run on the CPU and leave the Coral idle.",
            f"{remedy} {otherwise}".strip(),
        )


def verified_files(report: Report, folder: Path) -> dict[str, bytes]:
    """The build's files by name. They are read once, so that what is checked is what is sent."""
    files = {}
    for file in report.files:
        path = folder / file.name
        if path.name != file.name or not path.is_file():
            raise InputError(f"{path} is missing, though the build's report lists it.", "Build the model again.")
        files[file.name] = read_bytes(path)
        if sha256(files[file.name]) != file.sha256:
            raise InputError(f"{path} has changed since it was built and checked.", "Build the model again.")
        if file.role == "compiled" and CUSTOM_CODE.encode() not in files[file.name]:
            raise InputError(f"{path} holds nothing for the Edge TPU.", "See why with `inspect`, and build again.")
    return files


def model_names(report: Report, on_cpu: bool) -> list[str]:
    """The file to run, or its segments in order."""
    return _model_files(report)["cpu_models" if on_cpu else "edgetpu_models"]


def _model_files(report: Report) -> dict[str, Any]:
    return model_files([file.model_dump() for file in report.files])


def release_files(report: Report, build_files: Mapping[str, bytes]) -> dict[str, bytes]:
    """All but the report, which joins once it has the board's figures."""
    model = read_graph(build_files[report.files_of("quantized")[0].name])
    manifest = {
        "format_version": 1,
        "name": report.name,
        **_model_files(report),
        # What the interpreter calls them, which may differ from the names in a signature.
        "input_tensors": [tensor.name for tensor in model.inputs],
        "output_tensors": [tensor.name for tensor in model.outputs],
        **report.interface.model_dump(mode="json"),
    }
    programs = {Path(path).name: (_PACKAGE / path).read_bytes() for path in _PROGRAMS}
    programs[PROGRAM] = standalone_program()  # For a build from before each had its own.
    return {**programs, **build_files, MANIFEST: json.dumps(manifest, indent=1).encode() + b"\n"}
