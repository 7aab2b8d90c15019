import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from edgetpu_pipeline import Recipe, Report
from edgetpu_pipeline.tasks.collection import namespace
from tests.helpers.requirements import PROJECT, program
from tests.helpers.small_project import run


def test_the_tasks_have_their_promised_names():
    promised = "build-edgetpu inspect diagnose evaluate benchmark deploy rollback regress init doctor install-compiler"
    assert set(namespace.tasks) >= set(promised.split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("build-edgetpu --modle x", "Did you mean --model?"),
        ("build-edgetpu --model", "--model needs a value"),
        ("build-edgetpu --effort hard", "should be 'fast', 'default' or 'best'"),
        ("build-edgetpu --model absent.h5 --data .", "absent.h5"),
        ("regress --jobs two", "'two'"),
        ("--dry build-edgetpu", "--dry is not supported"),
        ("bild-edgetpu", "Did you mean build-edgetpu?"),
        ("inspect", "file"),
    ],
)
def test_a_bad_command_line_exits_with_2(tmp_path, arguments, message):
    result = run(*arguments.split(), cwd=tmp_path)
    assert (result.returncode, list(tmp_path.iterdir())) == (2, [])
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_help_is_not_taken_for_a_file_name():
    result = run("inspect", "--help")
    assert result.returncode == 0
    assert result.stdout.startswith("Usage: edgetpu-pipeline inspect FILE")


def test_plain_invoke_runs_the_same_tasks(project):
    invoke = Path(sys.executable).with_name("invoke")
    subprocess.run([invoke, "--search-root", PROJECT, "build-edgetpu", "--recipe", "."], check=True)
    assert Report.load("build/colours").passed


def test_make_hands_a_recipes_path_on_as_text(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/edgetpu-pipeline").write_text('#!/bin/sh\nprintf "%s\\n" "$@"')
    (tmp_path / "bin/edgetpu-pipeline").chmod(0o755)
    name = 'it\'s a "model" $(touch x) `id`'
    settings = [f"VENV={tmp_path}", "INSTALLED=", f"RECIPE={name}", "BOARD=me@host", "CONTAINER=", "ARGS="]
    command = [program("make"), "--no-print-directory", "-C", PROJECT, "deploy", *settings]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.splitlines() == ["deploy", f"--recipe={name}", "--board=me@host"]


def test_init_writes_a_recipe_that_says_what_the_flags_said(project):
    (project / "colours.tflite").rename(model := project / 'a "net" #1.tflite')
    arguments = ("init", "--model", model.name, "--data", "calibration", "--mean", "1,2,3", "--bgr", "--out", "new")
    assert run(*arguments).returncode == 0
    recipe = Recipe.load("new")
    assert (recipe.model, recipe.data.calibration) == (model, project / "calibration")
    assert (recipe.preprocess.mean, recipe.preprocess.bgr) == ((1, 2, 3), True)

    written = (project / "new/recipe.toml").read_text()
    assert run(*arguments).returncode == 2
    assert (project / "new/recipe.toml").read_text() == written

    examples = [line.removeprefix("# ") if " = " in line else line for line in written.splitlines()]
    (project / "new/recipe.toml").write_text("\n".join(examples))
    assert Recipe.load("new").gates.max_latency_ms == 10, "every commented example is a valid key"


def test_doctor_says_how_to_get_what_is_missing(tmp_path):
    result = run("doctor", "--compiler", tmp_path / "absent")
    lines = " ".join(result.stdout.split())
    assert result.returncode == 0
    assert "ok ai-edge-litert" in lines
    assert "missing edgetpu_compiler" in lines
    assert "install-compiler" in lines


@pytest.mark.slow
def test_a_wheel_builds_the_demo_outside_the_checkout(tmp_path):
    build_wheel = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build_wheel, cwd=PROJECT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    main = "from edgetpu_pipeline.tasks.program import main; main()"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([sys.executable, "-c", main, "build-edgetpu"], cwd=tmp_path, env=environment, check=True)
    report = Report.load(tmp_path / "build/fashion_mnist")
    assert Path(report.recipe["model"]).is_relative_to(tmp_path / "site")
    assert report.accuracy.metrics[0].built.value > 90
    assert (tmp_path / "site/edgetpu_pipeline/bundled/Dockerfile").is_file()
