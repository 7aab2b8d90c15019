"""What the tests that read the reference folder show, so that a run without it can say what went untested."""

from collections import Counter

import pytest

from tests.helpers.requirements import ABSENT_REFERENCE

# Each claim, and the files in tests/ that check it on reference files.
CLAIMS = {
    "The predicted mapping matches what the real compiler did": ("edgetpu/test_real_pairs.py",),
    "The real compiler's logs and compiled files are read correctly": (
        "edgetpu/compiler/test_log.py",
        "edgetpu/compiler/test_compiling.py",
    ),
    "Latency estimates are near Google's published measurements": ("edgetpu/target/test_cost.py",),
    "Published models are imported, and written again with nothing lost": (
        "graph/test_files.py",
        "importers/test_tflite.py",
        "importers/onnx/test_files.py",
    ),
    "Rewrites keep the answers of published models, and old runtimes can load the result": (
        "rewrites/test_models.py",
        "rewrites/test_versions.py",
        "rewrites/repairs/test_dequantize.py",
    ),
    "Our accuracy metrics match independent measurements on real photos": ("commands/test_evaluate.py",),
    "Published classifiers and segmenters keep their accuracy when quantized": (
        "quantize/test_reference_models.py",
        "whole/test_build.py",
    ),
    "Published detectors and int8 files are predicted to map wholly, and keep their accuracy": (
        "rewrites/tail/test_real_models.py",
    ),
}
_CLAIM_OF = {f"tests/{file}": claim for claim, files in CLAIMS.items() for file in files}
# What pytest says of a test that has one case for each reference file, when there are none.
_NO_CASES = "got empty parameter set"


def untested_claims(skipped):
    """How many of pytest's `skipped` reports wanted a reference file, by claim. An unlisted test gives its name."""
    counts = Counter()
    for report in skipped:
        file, _, test = report.nodeid.partition("::")
        reason = str(report.longrepr)
        if ABSENT_REFERENCE in reason or (_NO_CASES in reason and file in _CLAIM_OF):
            in_words = test.partition("[")[0].removeprefix("test_").replace("_", " ").capitalize()
            counts[_CLAIM_OF.get(file, in_words or file)] += 1
    return counts


@pytest.hookimpl(wrapper=True, tryfirst=True)  # After the long list of skipped tests, where it is seen.
def pytest_terminal_summary(terminalreporter):
    """Under xdist this runs in the controller, which receives every worker's reports."""
    result = yield
    if counts := untested_claims(terminalreporter.stats.get("skipped", ())):
        _write_summary(terminalreporter, counts)
    return result


def _write_summary(terminalreporter, counts):
    terminalreporter.section("claims that went untested", yellow=True)
    terminalreporter.line("These claims are checked on third-party files, which this run did not find in ../shared:")
    for claim, count in sorted(counts.items()):
        terminalreporter.line(f"- {claim} ({count} skipped).")
    terminalreporter.line("To test them, set EDGETPU_TEST_SHARED to the folder that holds those files.")
    if "not full_size" in terminalreporter.config.option.markexpr:
        terminalreporter.line("This run also left out the accuracy tests of `make test-full-size`, which need it too.")
