"""Files that a release has written have to open whole in every later one. Never edit the files in formats/."""

import json
import tomllib

import pytest

from edgetpu_pipeline import InputError, Recipe, Report
from edgetpu_pipeline.commands.regress.baseline import load_baseline
from edgetpu_pipeline.commands.regress.history import read_history
from edgetpu_pipeline.report.html import render_report
from edgetpu_pipeline.support.files import cache_folder
from tests.helpers.formats import FORMATS, assert_holds
from tests.helpers.requirements import PROJECT

FIRST = FORMATS / "report-1.json"
OF_REGRESS = PROJECT / "tests" / "commands" / "regress" / "formats"


def test_a_report_of_format_1_opens_whole():
    report = Report.load(FIRST)
    assert report.model_dump(mode="json", exclude_unset=True) == json.loads(FIRST.read_text())
    assert Recipe.model_validate(report.recipe).preprocess.mean == (127.5,)
    assert "colours" in render_report(report)


def test_a_recipe_of_format_1_is_read_as_it_was():
    text = Recipe.load(FORMATS / "recipe-1.toml").model_dump_json()
    today = json.loads(text.replace(str(FORMATS), "FOLDER").replace(str(cache_folder()), "CACHE"))
    assert_holds(today, json.loads((FORMATS / "recipe-1.json").read_text()))


def test_that_recipe_states_every_released_key():
    def keys(table, prefix=""):
        for name, value in table.items():
            key = prefix + ("*" if prefix in ("downloads.", "preprocess.inputs.") else name)
            yield from (key, *(keys(value, f"{key}.") if isinstance(value, dict) else ()))

    released = json.loads((FORMATS / "surface-1.json").read_text())["recipe keys"].split()
    assert set(released) <= set(keys(tomllib.loads((FORMATS / "recipe-1.toml").read_text())))


def test_a_baseline_of_format_1_opens_whole():
    file = OF_REGRESS / "baseline-1.json"
    assert_holds(load_baseline(file).model_dump(mode="json"), json.loads(file.read_text()))


def test_a_history_of_format_1_opens_whole():
    file = OF_REGRESS / "history-1.jsonl"
    entries = [entry.model_dump(mode="json") for entry in read_history(file).entries]
    assert_holds(entries, [json.loads(line) for line in file.read_text().splitlines()])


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
