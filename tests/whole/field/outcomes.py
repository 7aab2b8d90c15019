"""What the tests ask of a file before its build, and of the build's report."""

from pathlib import Path

from edgetpu_pipeline.edgetpu.inspection import inspect_file
from edgetpu_pipeline.edgetpu.target.settings import Target
from tests.helpers.old_runtimes import run_on


def inspected(model):
    return inspect_file(model, Target())


def notices(report):
    """Each notice's message and remedy, by its code."""
    return {notice.code: f"{notice.message} {notice.remedy}" for notice in report.notices}


def rewrites(report):
    return {rewrite.name: rewrite for rewrite in report.rewrites}


def built_file(report, role="quantized"):
    (file,) = report.files_of(role)
    return Path(report.recipe["output"]["folder"], file.name)


def assert_maps(report):
    """It passes, every operator is known to map, and the compiler's own TFLite loads it."""
    assert report.passed, [gate.message for gate in report.gates if gate.status == "failed"]
    assert [(op.kind, op.reason) for op in report.mapping.operators if op.verdict != "maps"] == []
    run_on("2.6", built_file(report).read_bytes())


def assert_fixed(report, decibels=30):
    assert_maps(report)
    assert min(output.sqnr.value for output in report.accuracy.outputs) > decibels
