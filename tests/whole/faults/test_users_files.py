"""A build replaces and removes only what a build wrote."""

import shutil
from pathlib import Path

import pytest

from edgetpu_pipeline import InputError
from edgetpu_pipeline.commands.regress.publish import clear
from edgetpu_pipeline.stages.publish import remove_build
from tests.helpers.small_project import snapshot
from tests.whole.faults.mishaps import OUT, build

HERE = {"output.folder": "."}


def notices(report):
    return {notice.code: notice.message for notice in report.notices}


def test_the_class_names_that_were_given_are_not_overwritten(project):
    Path("colours_labels.txt").write_bytes(b"red\r\ngreen\r\nblue")
    before = snapshot(project)
    with pytest.raises(InputError, match=r"colours_labels\.txt, which is one of its inputs"):
        build(**HERE, **{"data.class_names": "colours_labels.txt"})
    assert snapshot(project) == before


def test_class_names_that_need_no_change_outlive_the_build(project):
    Path("colours_labels.txt").write_text("red\ngreen\nblue\n")
    build(**HERE, **{"data.class_names": "colours_labels.txt"})
    build(**HERE, name="other")
    assert Path("colours_labels.txt").exists() and not Path("colours_quant.tflite").exists()


def test_an_earlier_builds_model_stays_when_it_is_the_source(project):
    build(**HERE)
    source = Path("colours_quant.tflite").read_bytes()
    Path("link.tflite").symlink_to("colours_quant.tflite")
    again = {**HERE, "preprocess.mean": 0, "preprocess.std": 1, "output.output_type": "int8"}
    with pytest.raises(InputError, match="one of its inputs"):
        build(**again, model="link.tflite")
    build(**again, model="colours_quant.tflite", name="again")
    assert Path("colours_quant.tflite").read_bytes() == source


@pytest.mark.parametrize("name", ["report.json", "report.html", "colours_quant.tflite", "coral_model.py"])
def test_a_file_that_no_build_wrote_is_neither_replaced_nor_removed(project, name):
    Path(name).write_text('{"mine": 1}')
    before = snapshot(project)
    with pytest.raises(InputError, match=f"{name}, which no build"):
        build(**HERE)
    remove_build(project)
    assert snapshot(project) == before


def test_an_edited_file_is_backed_up_or_left(project):
    build()
    (OUT / "coral_model.py").write_text("edited")
    (OUT / "colours_quant.tflite").write_text("replaced")
    assert "coral_model.py.1.bak" in notices(build(name="other", **{"output.folder": OUT}))["file_backed_up"]
    assert (OUT / "coral_model.py.1.bak").read_text() == "edited"
    assert (OUT / "colours_quant.tflite").read_text() == "replaced"


def test_a_compiled_file_that_is_no_part_of_the_build_is_named(project, cli):
    build()
    shutil.copy(OUT / "colours_quant.tflite", OUT / "colours_quant_edgetpu.tflite")
    _, output = cli("build-edgetpu", "--recipe", ".", "--out", OUT)
    assert "colours_quant_edgetpu.tflite lies in the folder, and is no part" in output
    assert "stray_compiled_file" in (OUT / "report.json").read_text()


def test_a_regression_run_leaves_the_users_pages(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(InputError, match=r"index\.html, which no run"):
        clear(tmp_path, None)
    assert (tmp_path / "index.html").read_text() == "mine"
