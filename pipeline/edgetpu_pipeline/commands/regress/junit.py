"""A run as JUnit XML: a suite for each model, and a case for each check."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from edgetpu_pipeline.commands.regress.results import ModelResult, Run

_NOT_ALLOWED_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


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
