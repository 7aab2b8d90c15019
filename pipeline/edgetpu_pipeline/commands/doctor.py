"""What this machine has, what it lacks, and how to get that."""

import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from edgetpu_pipeline.board.local import UNASKED, probe
from edgetpu_pipeline.edgetpu.compiler.run import INSTALL_REMEDY, find_compiler
from edgetpu_pipeline.errors import PipelineError
from edgetpu_pipeline.support.files import CACHE_VARIABLE, cache_folder, nearest_existing
from edgetpu_pipeline.support.isolation import isolated
from edgetpu_pipeline.support.tools import installed_version
from edgetpu_pipeline.version import __version__

_PACKAGES = {
    "tensorflow": "SavedModel, Keras and GraphDef sources",
    "tf-keras": "Keras 2 files",
    "tensorflow-model-optimization": "Keras files trained with quantization",
    "onnx": "ONNX, PyTorch and Caffe2 sources",
    "onnxruntime": "ONNX, PyTorch and Caffe2 sources",
    "torch": "PyTorch sources",
}


@dataclass(frozen=True)
class Finding:
    """One thing that some task needs. Without an `essential` one, no model can be built."""

    name: str
    present: bool
    detail: str
    needed_for: str = ""
    remedy: str = ""
    essential: bool = False


def examine(compiler: Path | None = None, open_coral: bool = False) -> Iterator[Finding]:
    machine = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    yield Finding("edgetpu-pipeline", True, f"{__version__}, with {machine}")
    yield _interpreter()
    yield from (_package(name, purpose) for name, purpose in _PACKAGES.items())
    yield _compiler(compiler)
    yield from coral_findings(open_coral)
    yield _docker()
    yield _cache()


def _interpreter() -> Finding:
    name, remedy = "ai-edge-litert", "pip install --force-reinstall ai-edge-litert"
    try:
        isolated("Running a small model", _run_small_model)
    except PipelineError as error:
        return Finding(name, False, error.cause, "every build", remedy, essential=True)
    return Finding(name, True, f"{installed_version(name)}, and it runs a model", essential=True)


def _run_small_model() -> None:
    import numpy as np

    from edgetpu_pipeline.graph import Builder, Tensor
    from edgetpu_pipeline.graph.interpreter import Interpreter

    build, x = Builder(), Tensor("x", (1, 1))
    Interpreter(build.graph([x], [build.dense(x, [[2.0]])]))([np.ones(x.shape, np.float32)])


def _package(name: str, purpose: str) -> Finding:
    version = installed_version(name)
    return Finding(name, bool(version), version or "not installed", purpose, "" if version else f"pip install {name}")


def _compiler(path: Path | None) -> Finding:
    name, purpose = "edgetpu_compiler", "compiling and deploying"
    try:
        compiler = find_compiler(path)
    except PipelineError as error:
        return Finding(name, False, error.cause, purpose, error.remedy)
    if compiler is None:
        return Finding(name, False, "not found", purpose, INSTALL_REMEDY)
    return Finding(name, True, f"{compiler.version}, at {compiler.path}", purpose)


def coral_findings(open_coral: bool = False) -> Iterator[Finding]:
    coral = probe(may_reset=open_coral)
    is_attached = coral.problem in (None, UNASKED)
    yield Finding(
        "Coral", is_attached, coral.summary, "`benchmark` on this machine", "" if is_attached else coral.remedy
    )
    if is_attached and coral.opened:
        yield Finding(
            "Coral test", True, "It opens, and its delegate applies. `benchmark` runs a compiled model on it."
        )
    elif is_attached:
        detail = "Not run: opening a USB Coral resets it, which crashes any program that is using it."
        remedy = "Stop such programs, and run `doctor --open-coral`."
        yield Finding("Coral test", False, detail, "knowing that libedgetpu suits the interpreter", remedy)
    for notice in coral.slowdowns:
        yield Finding("USB 3", False, notice.message, "the Coral's full speed", notice.remedy)


def _docker() -> Finding:
    from edgetpu_pipeline.container.engine import open_engine

    name, purpose = "Docker engine", "--container, and compiling on macOS, Windows and ARM"
    try:
        with open_engine("Running in a container") as client:
            return Finding(name, True, client.version()["Version"], purpose)
    except PipelineError as error:
        return Finding(name, False, error.cause, purpose, error.remedy)


def _cache() -> Finding:
    folder = cache_folder()
    nearest = nearest_existing(folder)
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        return Finding("cache", True, str(folder))
    remedy = f"Set {CACHE_VARIABLE} to a folder that you may write to."
    return Finding("cache", False, f"{folder} is not writable", "downloads and quick rebuilds", remedy)
