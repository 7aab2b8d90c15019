"""Every edit here keeps the file's size and its time of modification."""

import py_compile
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgetpu_pipeline import InputError, Recipe, Report, ToolError, build_edgetpu
from edgetpu_pipeline.commands.reuse import ensure_built
from edgetpu_pipeline.graph import load_graph
from tests.helpers import fake_compiler
from tests.whole.faults.mishaps import OUT, build, build_while, edit_by_stealth, recipe

FUNCTION = """
import numpy as np
from shades import HIGHEST

def samples():
    yield from np.random.default_rng(0).integers(HIGHEST, size=(12, 16, 16, 3), dtype=np.uint8)
"""


@pytest.fixture(autouse=True)
def editable(project):
    Image.new("RGB", (16, 16), (1, 2, 3)).save("calibration/plain.bmp")
    Path("evaluation/classes.txt").write_text("red\ngreen\nblue\n")


def edit_model():
    weights = load_graph(Path("colours.tflite")).operators[0].input(1).data
    edit_by_stealth(Path("colours.tflite"), weights.tobytes(), (weights * np.float32(2)).tobytes())


def edit_sample():
    edit_by_stealth(Path("calibration/plain.bmp"), b"\3\2\1", b"\xff\xff\xff")


def edit_label():
    edit_by_stealth(Path("evaluation/labels.csv"), b"000.png,0", b"000.png,1")


def edit_class_name():
    edit_by_stealth(Path("evaluation/classes.txt"), b"red", b"rot")


def essence(report):
    return report.hashes, report.files, report.accuracy


@pytest.mark.parametrize("edit", [edit_model, edit_sample, edit_label, edit_class_name])
def test_a_build_is_not_reused_after_an_edit(edit):
    flags = {"preprocess.bgr": True}
    before = build(**flags)
    edit()
    assert (
        essence(before) != essence(ensure_built(recipe())) == essence(build_edgetpu(recipe(**flags), use_cache=False))
    )


def test_a_build_is_reused_whatever_the_board_and_its_samples():
    build()
    written = (OUT / "report.json").stat().st_ctime_ns
    with Path("recipe.toml").open("a") as file:
        file.write('# A comment.\n[board]\nhost = "me@board"\n[gates]\nmax_latency_ms = 5\n')
    ensure_built(recipe(**{"data.evaluation": "calibration"}))
    shutil.rmtree("calibration")
    ensure_built(recipe())
    assert (OUT / "report.json").stat().st_ctime_ns == written


def test_a_build_is_not_reused_after_a_key_has_left_its_recipe():
    build()
    edit_by_stealth(Path("recipe.toml"), b"mean =", b"# mean")
    with pytest.raises(InputError, match="`preprocess` has changed"):
        ensure_built(recipe())


def test_a_build_is_judged_again_by_a_gate_that_its_recipe_has_gained():
    before = build(**{"preprocess.resize": "letterbox"})
    with Path("recipe.toml").open("a") as file:
        file.write("[gates]\nmin_sqnr_db = 99\n")
    after = ensure_built(recipe())
    assert (before.passed, after.passed, after.files) == (True, False, before.files)


def test_a_compiled_build_does_not_give_way_where_there_is_no_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGETPU_COMPILER", str(fake_compiler.install(tmp_path / "compiler")))
    compiled = build()
    monkeypatch.delenv("EDGETPU_COMPILER")
    edit_sample()
    with pytest.raises(ToolError):
        ensure_built(recipe())
    assert Report.load(OUT) == compiled


@pytest.mark.parametrize("function", ["feed.py:samples", "feed:samples"])
def test_a_function_sees_an_edit_of_the_module_that_it_imports(function):
    Path("feed.py").write_text(FUNCTION)
    Path("shades.py").write_text("HIGHEST = 100\n")
    py_compile.compile("shades.py")
    keys = {"model": "colours.tflite", "data.calibration": function, "quantize.effort": "fast"}
    before = build_edgetpu(Recipe.from_keys(keys))
    edit_by_stealth(Path("shades.py"), b"100", b"200")
    assert ensure_built(Recipe.from_keys(keys)).hashes.calibration != before.hashes.calibration


@pytest.mark.parametrize(("edit", "file"), [(edit_model, "colours.tflite"), (edit_sample, "plain.bmp")])
def test_an_edit_during_a_build_stops_it(edit, file):
    with pytest.raises(InputError, match=f"{file} changed while it was in use"):
        build_while("Rewriting the graph", edit)
    assert not OUT.exists() and not list(Path("../cache/stages").glob("quantize-*"))


def test_a_file_that_is_only_touched_costs_the_cache_and_not_the_build():
    report = build_while("Rewriting the graph", lambda: Path("colours.tflite").chmod(0o600))
    assert report.passed and not list(Path("../cache/stages").glob("quantize-*"))
