"""Formats a run for a CI system: JUnit XML with a suite for each model, and a summary in Markdown."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from edgetpu_pipeline.commands.regress.results import STATUS_WORDS, ModelResult, Run
from edgetpu_pipeline.support.wording import amount, printable

_NOT_ALLOWED_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&#$!@]")


def junit_xml(run: Run) -> str:
    root = Element("testsuites", name="edgetpu-pipeline regress")
    root.extend([_suite(result) for result in run.results])
    _count(root, sum(result.seconds for result in run.results))
    indent(root)
    body = _NOT_ALLOWED_IN_XML.sub("\N{REPLACEMENT CHARACTER}", tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'


def _suite(result: ModelResult) -> Element:
    suite = Element("testsuite", name=result.name, timestamp=result.time[:19])
    build = SubElement(suite, "testcase", classname=result.name, name="build", time=str(result.seconds))
    if result.status in ("error", "skipped"):
        SubElement(build, result.status, message=result.note)
    for check in result.checks:
        case = SubElement(suite, "testcase", classname=result.name, name=check.name)
        if check.fails:
            details = "\n".join((check.message, *result.causes, result.note)).strip()
            SubElement(case, "failure", message=check.message).text = details
        elif check.status == "new":
            SubElement(case, "skipped", message=check.message)
        else:
            SubElement(case, "system-out").text = check.message
    _count(suite, result.seconds)
    return suite


def _count(element: Element, seconds: float) -> None:
    for attribute, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        element.set(attribute, str(len(element.findall(f".//{tag}"))))
    element.set("time", f"{seconds:.1f}")


def markdown_summary(run: Run) -> str:
    lines = [f"## Nightly run: {_plain(run.headline)}", "", f"{run.tally.capitalize()}.", ""]
    lines += ["| Model | Result | Main figure | Baseline |", "|---|---|---|---|", *map(_row, run.worst_first)]
    for result in run.worst_first:
        if result.findings or result.diff:
            lines += _details(result)
    return "\n".join(lines) + "\n"


def _row(result: ModelResult) -> str:
    status = f"**{STATUS_WORDS[result.status]}**" if result.exit_code else STATUS_WORDS[result.status]
    new, old = next(((check.current, check.baseline) for check in result.checks if check.current), (None, None))
    now = f"{new.label}: {amount(new.value, new.unit)}" if new else ""
    before = amount(old.value, old.unit) if old else ""
    return f"| {_plain(result.name)} | {status} | {_plain(now)} | {_plain(before)} |"


def _details(result: ModelResult) -> Iterator[str]:
    yield from ("", f"### {_plain(result.name)}: {STATUS_WORDS[result.status]}")
    if result.findings:
        yield from ("", *(f"- {_plain(finding)}" for finding in result.findings))
    if result.diff:  # Each line starts with a sign, so none can close the fence.
        yield from ("", "```diff", *map(printable, result.diff), "```")


def _plain(text: str) -> str:
    """Escape text for one line of Markdown."""
    return _MARKUP.sub(r"\\\g<0>", printable(text))
