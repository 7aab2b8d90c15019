"""What some tests need beyond the project: they skip without it, except in CI, where that is a failure."""

import os
import shutil
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("EDGETPU_TEST_SHARED", PROJECT.parent / "shared"))
TOOLS = Path(os.environ.get("EDGETPU_TEST_TOOLS", Path.home() / ".cache" / "edgetpu-pipeline-tests"))
ABSENT_REFERENCE = "a reference file is absent"
MADE_VARIABLE = "EDGETPU_TEST_MADE"  # Names the folder for the models that one run makes.


def missing(reason):
    if os.environ.get("EDGETPU_TEST_STRICT"):
        pytest.fail(f"{reason}, though .ci/run should have set it up")
    pytest.skip(reason)


def shared(relative):
    """A real file from the reference folder beside the project."""
    if not (SHARED / relative).exists():
        pytest.skip(f"{ABSENT_REFERENCE}: ../shared/{relative}")
    return SHARED / relative


def program(name):
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], str(TOOLS / "bin"), "/usr/sbin"]))
    return found or missing(f"{name} is not installed")


def old_python(tflite_version):
    """The Python with TFLite "2.5" (and Python 3.7 and NumPy 1.16, as on a board) or "2.6" (as in the compiler)."""
    python = TOOLS / f"tflite-{tflite_version}" / "bin" / "python"
    return python if python.exists() else missing(f"TFLite {tflite_version} is not set up (see .ci/setup)")


def caffe2_python():
    """The Python with the real Caffe2 runtime, which PyTorch 1.4 brings."""
    python = TOOLS / "caffe2" / "bin" / "python"
    return python if python.exists() else missing("Caffe2 is not set up (see .ci/setup)")
