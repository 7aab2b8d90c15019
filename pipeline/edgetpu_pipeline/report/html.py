"""A build's report as one offline page."""

from edgetpu_pipeline.records.report import Report
from edgetpu_pipeline.report.next_steps import next_steps
from edgetpu_pipeline.report.pages import render_page
from edgetpu_pipeline.report.verdict import headline


def render_report(report: Report) -> str:
    return render_page("report.html", report=report, headline=headline(report), steps=next_steps(report))
