"""`sweep` builds each size, and sets accuracy beside time."""

import json

import pytest

from edgetpu_pipeline import Recipe
from edgetpu_pipeline.commands.sweep import parse_sizes, sweep
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import write_graph
from edgetpu_pipeline.records.report import Report
from tests.board.sshd import CORAL_DOUBLE
from tests.helpers import fake_compiler
from tests.helpers.small_project import run, write_pictures, write_project
from tests.stages.test_size import network


def test_sizes_are_read_once_each_and_the_smallest_first():
    assert parse_sizes("320, 192x320,256,320x320,") == [(192, 320), (256, 256), (320, 320)]


@pytest.mark.parametrize("text", ["", "256 320", "256,big"])
def test_unclear_sizes_are_refused(text):
    with pytest.raises(InputError, match="sizes"):
        parse_sizes(text)


def test_each_row_has_its_own_builds_figures(tmp_path):
    out = tmp_path / "out"
    flags = ("--sizes", "64x96,16", "--effort", "fast", "--device", "cpu", "--runs", 3)
    done = run("sweep", "--recipe", write_project(tmp_path), "--out", out, *flags)
    assert done.returncode == 0, done.stderr
    rows, page = json.loads((out / "sweep.json").read_text())["sizes"], (out / "sweep.html").read_text()
    for row, size in zip(rows, [(16, 16), (64, 96)], strict=True):
        report = Report.load(out / row["size"])
        assert report.interface.inputs[0].shape[1:3] == size
        assert row["metric"]["built"]["value"] == report.accuracy.metrics[0].built.value
        assert row["measured"] == report.device.latency.p50.model_dump()
        assert row["size"] in done.stdout
    assert rows[0]["frame"]["typical"]["value"] < rows[1]["frame"]["typical"]["value"]
    assert page.count('<a class="point') == 2


def test_a_size_that_crashes_the_coral_has_failed(project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(CORAL_DOUBLE))
    monkeypatch.setenv("CORAL_DOUBLE", str(project / "coral.json"))
    (project / "coral.json").write_text('{"fault": "segfault"}')
    keys = {"compiler.path": fake_compiler.install(project / "bin"), "board.local": True, "quantize.effort": "fast"}
    (row,) = sweep(Recipe.load(project, keys), [(16, 16)], project / "out").sizes
    assert row.outcome == "failed" and "crashed" in row.message


def test_a_refused_size_is_listed_and_accuracy_needs_labels(tmp_path):
    (tmp_path / "net.tflite").write_bytes(write_graph(network(16, 32, "mean")))
    write_pictures(tmp_path / "photos", 12, seed=0)
    keys = {"model": tmp_path / "net.tflite", "data.calibration": tmp_path / "photos", "quantize.effort": "fast"}
    refused, built = sweep(Recipe.from_keys(keys), [(18, 18), (24, 24)], tmp_path / "out").sizes
    assert (refused.outcome, built.metric, built.measured) == ("error", None, None)
    assert "would join feature maps" in refused.message
    assert "There are no labels" in (tmp_path / "out" / "sweep.html").read_text()
    with pytest.raises(InputError, match="would join feature maps"):
        sweep(Recipe.from_keys(keys), [(18, 18)], tmp_path / "none")
