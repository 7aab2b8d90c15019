"""Reports that a release has written have to open whole in every later one. Never edit the files in formats/."""

import json
from pathlib import Path

import pytest

from edgetpu_pipeline import InputError, Recipe, Report
from edgetpu_pipeline.report.html import render_report

FIRST = Path(__file__).parent / "formats" / "report-1.json"


def test_a_report_of_format_1_opens_whole():
    report = Report.load(FIRST)
    assert report.model_dump(mode="json", exclude_unset=True) == json.loads(FIRST.read_text())
    assert Recipe.model_validate(report.recipe).preprocess.mean == (127.5,)
    assert "colours" in render_report(report)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format_version": 99}', "later release"),
        ('{"format_version": 1}', "damaged"),
        ("[]", "damaged"),
        ("", "damaged"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, text, message):
    (tmp_path / "report.json").write_text(text)
    with pytest.raises(InputError, match=message):
        Report.load(tmp_path)
