"""What a run writes: the history, JUnit XML, Markdown and the index page."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from edgetpu_pipeline.commands.regress.ci import junit_xml, markdown_summary
from edgetpu_pipeline.commands.regress.history import append, read_history
from edgetpu_pipeline.commands.regress.publish import publish
from edgetpu_pipeline.commands.regress.results import ModelResult, Run, Shard
from edgetpu_pipeline.report.html import render_report
from tests.helpers.baselines import result
from tests.helpers.browser import chromium, scrolls_sideways, visiting
from tests.helpers.reports import accuracy, changed, hashes, report

FORMAT_1 = Path(__file__).with_name("formats") / "history-1.jsonl"
HOSTILE = "<script>alert(1)<script> a|b *c* #?%20"


def unbuilt(name, status, exit_code, note):
    return ModelResult(name=name, time="2026-01-09T03:00:00.000+00:00", status=status, exit_code=exit_code, note=note)


FINE = result("fine", 9)
WORSE = result(HOSTILE, 9, accuracy=accuracy(top1=80.0), hashes=hashes(model="e"))
BROKEN = unbuilt("broken", "error", 3, "It crashed:\n\x1b[31m<boom>\0")
LEFT_OUT = unbuilt("large", "skipped", 0, "It needs downloads.")
RUN = Run(plan="", results=(FINE, WORSE, BROKEN, LEFT_OUT))


@pytest.mark.parametrize(
    ("results", "exit_code"), [((FINE, LEFT_OUT), 0), ((FINE, WORSE), 1), ((LEFT_OUT,), 2), ((BROKEN, WORSE), 3)]
)
def test_the_exit_code_is_the_gravest_of_the_models(results, exit_code):
    assert Run(plan="", results=results).exit_code == exit_code


def test_a_shard_with_nothing_to_build_passes():
    assert Run(plan="", shard=Shard(index=3, count=3), results=()).exit_code == 0


def test_history_of_format_1_opens():
    entries, unreadable = read_history(FORMAT_1)
    assert [(entry.status, entry.figures[0].value) for entry in entries] == [("passed", 91.0), ("failed", 80.0)]
    assert (entries[1].failed, unreadable) == (("top-1 (cpu)",), 0)


def test_a_write_cut_short_at_any_point_costs_only_its_own_line(tmp_path):
    file = tmp_path / "history.jsonl"
    append(file, [result(day=1), result(day=2)])
    whole, later = file.read_bytes(), result(day=3)
    for length in range(whole.index(b"\n") + 2, len(whole) - 1, 97):
        file.write_bytes(whole[:length])
        append(file, [later])
        entries, unreadable = read_history(file)
        assert ([entry.time[:10] for entry in entries], unreadable) == (["2026-01-01", "2026-01-03"], 1)
        assert file.read_bytes().startswith(whole[:length])


def test_junit_has_a_case_for_each_check_and_stays_well_formed():
    root = ElementTree.fromstring(junit_xml(RUN).encode())
    assert [root.get(count) for count in ("failures", "errors", "skipped")] == ["1", "1", "1"]
    assert int(root.get("tests")) == 4 + len(FINE.checks) + len(WORSE.checks)
    failed = root.find(".//testcase[failure]")
    assert (failed.get("classname"), failed.get("name")) == (HOSTILE, "top-1 (cpu)")
    assert "The source model" in failed.find("failure").text


def test_markdown_puts_failures_first_and_keeps_names_as_text():
    from markdown_it import MarkdownIt

    html = MarkdownIt("commonmark").enable("table").render(markdown_summary(RUN))
    page = ElementTree.fromstring(f"<page>{html}</page>")
    rows = [["".join(cell.itertext()) for cell in row] for row in page.findall(".//tbody/tr")]
    assert rows[0] == [HOSTILE, "failed", "top-1 (cpu): 80.0 %", "91.0 %"]
    assert [row[1] for row in rows[1:]] == ["broken", "passed", "left out"]
    assert len(page.findall("h3")) == 3  # Nothing more is said of the model that passed.


def test_the_index_shows_trends_and_leads_to_the_reports(tmp_path):
    history = tmp_path / "history.jsonl"
    append(history, [*(result(HOSTILE, day) for day in range(1, 9)), WORSE, FINE])
    built = tmp_path / "builds" / HOSTILE / "report.html"
    built.parent.mkdir(parents=True)
    built.write_text(render_report(report()), encoding="utf-8")
    publish(changed(RUN, results=(FINE, changed(WORSE, has_report=True), BROKEN, LEFT_OUT)), tmp_path, history)

    with chromium() as browser, visiting(browser, tmp_path / "index.html", width=360) as page:
        assert page.inner_text("h1") == f"{HOSTILE} and broken need attention."
        assert page.locator("script").count() == 0
        assert not scrolls_sideways(page)
        trend = page.locator(".trend.failed")
        assert trend.locator(".line:not(.baseline)").get_attribute("d").count("L") == 8
        assert trend.locator(".dots.failed").get_attribute("d").count("M") == 1
        assert "The source model" in page.inner_text("#model-1")
        page.click("text=Open the build's report")
        assert page.inner_text(".subject b") == "birds"
