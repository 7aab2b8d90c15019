"""Ways to disturb a build at an exact moment, and to look at what it left."""

import multiprocessing
import os
import signal
from pathlib import Path

from edgetpu_pipeline import Recipe, Report, build_edgetpu
from edgetpu_pipeline.support import progress
from edgetpu_pipeline.support.files import sha256_of_path

OUT = Path("out")
FORK = multiprocessing.get_context("fork")


def recipe(**keys):
    return Recipe.load(".", {"output.folder": OUT, **keys})


def build(**keys):
    return build_edgetpu(recipe(**keys))


def build_while(activity, disturb, **keys):
    """Call `disturb` once, as the build announces `activity`."""
    pending = [disturb]
    with progress.listening(lambda step: pending and step.activity.startswith(activity) and pending.pop()()):
        return build(**keys)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def exit_code_of(function):
    process = FORK.Process(target=function)
    process.start()
    process.join()
    return process.exitcode


def edit_by_stealth(file, old, new):
    """Change a file's contents, and keep its size and its time."""
    before, content = file.stat(), file.read_bytes()
    assert old in content and len(old) == len(new)
    file.write_bytes(content.replace(old, new, 1))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def whole_build_in(folder):
    """The report, once the folder is shown to hold that build's files and nothing else."""
    report = Report.load(folder)
    listed = {file.name: file.sha256 for file in report.files}
    assert {path.name for path in folder.iterdir()} == {*listed, "report.json", "report.html"}
    assert {name: sha256_of_path(folder / name) for name in listed} == listed
    assert f"{report.name}_quant.tflite" in (folder / "report.html").read_text()
    return report
