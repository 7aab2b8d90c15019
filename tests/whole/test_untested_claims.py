"""A run of the tests without the reference folder ends by saying which claims went untested."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.helpers.claims import CLAIMS, untested_claims
from tests.helpers.requirements import ABSENT_REFERENCE, PROJECT


@pytest.mark.slow
def test_a_parallel_run_ends_with_the_claims(tmp_path):
    files = ("tests/edgetpu/test_real_pairs.py", "tests/quantize/test_reference_models.py")
    command = [sys.executable, "-m", "pytest", "-q", "--numprocesses=1", "-p", "no:cacheprovider", *files]
    environment = os.environ | {"EDGETPU_TEST_SHARED": str(tmp_path / "absent")}
    printed = subprocess.check_output([*command, "--basetemp", tmp_path / "t"], cwd=PROJECT, env=environment, text=True)

    _, ending = printed.split("claims that went untested")
    assert [line.partition(" (")[0] for line in ending.splitlines() if line.startswith("- ")] == [
        "- Published classifiers and segmenters keep their accuracy when quantized",
        "- The predicted mapping matches what the real compiler did",
    ]
    assert "EDGETPU_TEST_SHARED" in ending and "SKIPPED" not in ending


def test_an_unlisted_test_is_named_and_other_skips_are_not():
    skipped = [
        SimpleNamespace(nodeid="tests/test_new.py::test_birds_are_found[1]", longrepr=ABSENT_REFERENCE),
        SimpleNamespace(nodeid="tests/test_new.py::test_birds_are_found[2]", longrepr=ABSENT_REFERENCE),
        SimpleNamespace(nodeid="tests/rewrites/test_models.py::test_old", longrepr="TFLite 2.5 is not set up"),
    ]
    assert untested_claims(skipped) == {"Birds are found": 2}


def test_the_claims_name_files_that_exist():
    assert [file for files in CLAIMS.values() for file in files if not (PROJECT / "tests" / file).is_file()] == []
