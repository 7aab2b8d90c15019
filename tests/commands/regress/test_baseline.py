"""The baseline's file, and its update."""

import json
from pathlib import Path

import pytest

from edgetpu_pipeline.commands.regress.baseline import load_baseline
from edgetpu_pipeline.commands.regress.run import accept
from edgetpu_pipeline.errors import InputError
from tests.helpers.baselines import measured, result
from tests.helpers.reports import accuracy, compiled, device_run, gate, interface

FORMAT_1 = Path(__file__).with_name("formats") / "baseline-1.json"
ON_BOARD = {"compilation": compiled(), "device": device_run()}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "baseline.json"


def update(file, drop_unmeasured=False, **fields):
    return accept(load_baseline(file), measured(**fields), file, drop_unmeasured)


def test_format_1_opens_and_still_judges_a_build():
    baseline = load_baseline(FORMAT_1)
    assert result(baseline=baseline, **ON_BOARD).findings == ()
    failed = result(baseline=baseline, accuracy=accuracy(top1=80.0), **ON_BOARD)
    assert [check.name for check in failed.failures] == ["top-1 (cpu)"]
    assert "and so is every layer" in failed.causes[0]


def test_the_file_holds_no_path_and_reads_back_equal(file):
    keys = {"data.calibration": "/home/someone/photos", "board.host": "someone@coral", "output.folder": "/home/someone"}
    update(file, keys=keys | {"compiler.co_compile": ["/home/someone/other.tflite"]})
    assert "someone" not in file.read_text()
    assert load_baseline(file) == measured().snapshot


def test_one_changed_figure_is_one_changed_line(file):
    update(file)
    before = file.read_text().splitlines()
    outcome = update(file, accuracy=accuracy(top1=88.0))
    assert sum(old != new for old, new in zip(before, file.read_text().splitlines(), strict=True)) == 1
    assert outcome.diff == ("- top-1 (cpu): 91.0 %", "+ top-1 (cpu): 88.0 %")
    assert update(file, accuracy=accuracy(top1=88.0)).status == "passed"


def test_an_update_shows_a_changed_contract(file):
    update(file)
    (line,) = update(file, interface=interface(("embedding", "scores"))).diff
    assert "output order" in line


def test_a_build_that_fails_its_gates_is_not_accepted(file):
    update(file)
    before = file.read_bytes()
    assert update(file, accuracy=accuracy(top1=10.0), gates=(gate(status="failed"),)).status == "failed"
    assert file.read_bytes() == before


def test_board_and_compiler_figures_outlive_an_update_without_them(file):
    update(file, **ON_BOARD)
    assert "could not measure them" in update(file, accuracy=accuracy(top1=92.0)).note
    assert {"edgetpu", "compiler"} <= {reading.provenance for reading in load_baseline(file).figures}
    assert "- median latency (edgetpu on Dev Board): 5.0 ms" in update(file, drop_unmeasured=True).diff
    assert load_baseline(file) == measured().snapshot


def test_a_tolerance_set_by_hand_counts_and_outlives_an_update(file):
    update(file)
    file.write_text(file.read_text().replace('"name": "top-1",', '"name": "top-1", "tolerance": 5,'))
    assert result(baseline=load_baseline(file), accuracy=accuracy(top1=87.0)).status == "passed"
    update(file, accuracy=accuracy(top1=87.0))
    assert load_baseline(file).figures[0].tolerance == 5


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_saved_on_windows_reads_the_same(file, encoding):
    file.write_text(json.dumps(json.loads(FORMAT_1.read_text()), indent=4), encoding, newline="\r\n")
    assert load_baseline(file) == load_baseline(FORMAT_1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 2', "from a later release"),
        ('"value": 91.0', '"value": 91,0', "line 4"),
        ('"value": 91.0', '"value": NaN', r"figures\.0\.value"),
        ('"value": 91.0', '"value": true', r"figures\.0\.value"),
        ('"value": 91.0', f'"value": 1{"0" * 400}', r"figures\.0\.value"),
        ('"value": 91.0', '"value": 91.0, "value": 50', "given twice"),
        ('"value": 91.0', '"value": 91.0, "tolerence": 5', "tolerence"),
        ('"SQNR of scores"', '"top-1"', r"top-1 \(cpu\) twice"),
        ("{", "[" * 100_000, "100 levels"),
    ],
    ids=lambda text: text[:30],
)
def test_a_damaged_baseline_is_an_input_error_that_says_where(file, old, new, message):
    file.write_text(FORMAT_1.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        load_baseline(file)
