import os
import sys
import unicodedata

import pytest

from edgetpu_pipeline import Recipe, Report, build_edgetpu
from edgetpu_pipeline.support.files import CACHE_VARIABLE
from tests.helpers import fake_compiler
from tests.whole.faults.mishaps import OUT, build

ODD = f"a b [1] é {unicodedata.normalize('NFD', 'ü')} 写真 'q' \"d\" 100%s {{x}} $HOME #&;*?"


def test_every_path_may_have_an_odd_name(project, tmp_path, monkeypatch):
    root = project.rename(tmp_path / ODD)
    monkeypatch.setenv(CACHE_VARIABLE, str(root / "cache"))
    keys = {
        "name": ODD,
        "model": (root / "colours.tflite").rename(root / f"{ODD}.tflite"),
        "output.folder": root / ODD,
        "compiler.path": fake_compiler.install(root / "compiler"),
    }
    report = build_edgetpu(Recipe.load(root, keys))
    assert report.passed and report.accuracy.samples == 30 and Report.load(root / ODD) == report
    assert (root / ODD / f"{ODD}_quant_edgetpu.tflite").is_file()


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems have no such names.")
def test_names_that_are_not_utf_8_are_kept_in_paths_and_marked_in_text(project):
    latin = os.fsdecode("été".encode("latin-1"))
    for number, file in enumerate(sorted(project.glob("evaluation/*.png"))):
        (folder := project / latin / f"{number % 3}{latin}").mkdir(parents=True, exist_ok=True)
        file.rename(folder / f"{latin}{number}.png")
    build(**{"data.evaluation": latin})
    report = Report.load(OUT)
    assert report.recipe["data"]["evaluation"] == str(project / latin)
    assert report.interface.class_names[0] == "0\N{REPLACEMENT CHARACTER}t\N{REPLACEMENT CHARACTER}"
