"""Models in every source format, written once for the whole session by a child process."""

import io
import os
import shutil
import subprocess
import sys
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
from filelock import FileLock

from edgetpu_pipeline.importers.load import import_model
from edgetpu_pipeline.recipe import Recipe
from tests.helpers.requirements import MADE_VARIABLE, PROJECT


def run_maker(module, *arguments):
    """The folder that a module wrote its models into. It runs once for all of xdist's workers."""
    folder = Path(os.environ[MADE_VARIABLE], "-".join([module, *arguments]))
    done = Path(f"{folder}.done")
    with FileLock(f"{folder}.lock"):
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            command = [sys.executable, "-m", module, folder, *arguments]
            environment = os.environ | {"CUDA_VISIBLE_DEVICES": "-1", "KERAS_BACKEND": "tensorflow"}
            result = subprocess.run(command, cwd=PROJECT, env=environment, capture_output=True, text=True)
            assert result.returncode == 0, result.stderr[-3000:]
            done.touch()
    return folder


@cache
def sources():
    return run_maker("tests.helpers.make_sources")


def recipe_for(model, **source):
    return Recipe.from_keys({"model": model, **{f"source.{key}": value for key, value in source.items()}})


def imported(model, **source):
    return import_model(recipe_for(model, **source))


def recorded(name):
    """Some inputs, and the outputs that the model's own framework gave for them."""
    return tuple(list(np.load(sources() / f"{name}.{side}.npz").values()) for side in ("in", "out"))


def zipped(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()
