"""docs/troubleshooting.md keeps in step with the texts, notices and gates that the code knows."""

import ast
import re
from functools import cache

from edgetpu_pipeline.edgetpu.compiler.messages import FAILURES, STATUSES
from edgetpu_pipeline.records.compiler_log import MAPPED
from edgetpu_pipeline.runtime import runner
from tests.helpers.requirements import PROJECT

SOURCE = PROJECT / "pipeline" / "edgetpu_pipeline"
PAGE = (PROJECT / "docs" / "troubleshooting.md").read_text()
OF_DIAGNOSE_ALONE = re.compile(r"^commands/diagnose|^debug/")


def first_column(heading):
    section = re.search(rf"^(#+) {heading}\n.*?(?=^#{{1,2}} |\Z)", PAGE, re.MULTILINE | re.DOTALL)[0]
    return {name for cell in re.findall(r"^\| (.*?) \|", section, re.MULTILINE) for name in re.findall("`(.*?)`", cell)}


@cache
def modules():
    files = (file for file in SOURCE.rglob("*.py") if not OF_DIAGNOSE_ALONE.search(file.relative_to(SOURCE).as_posix()))
    return [ast.parse(text) for file in files if re.search(r"Notice\(|Gate\(|judged\(", text := file.read_text())]


def literals(function, keyword):
    """The texts that `function` is given as `keyword`, or first. The computed part of one reads as three dots."""
    for module in modules():
        constants = {ast.unparse(line.targets[0]): line.value for line in module.body if isinstance(line, ast.Assign)}
        for call in ast.walk(module):
            if isinstance(call, ast.Call) and re.fullmatch(function, getattr(call.func, "id", "")):
                value = next((each.value for each in call.keywords if each.arg == keyword), None) or call.args[0]
                value = constants.get(ast.unparse(value), value)
                if isinstance(value, ast.JoinedStr):
                    yield f"{value.values[0].value}..."
                elif isinstance(value, ast.Constant):
                    yield value.value


def test_every_failure_that_is_recognized_can_be_searched_for():
    texts = [*(marker for failure in FAILURES for marker in failure.markers), *runner._LOAD_FAILURES]
    assert [text for text in texts if text not in PAGE] == []


def test_the_statuses_are_the_compilers():
    assert first_column("Operators stay on the CPU") == STATUSES.keys() - {MAPPED}


def test_what_we_say_of_a_coral_is_what_the_runner_says():
    source = (SOURCE / "runtime" / "runner.py").read_text()
    assert [text for text in first_column("Why a Coral does not open") if text not in source] == []


def test_the_gates_are_the_codes():
    assert first_column("A gate fails") == set(literals("Gate|_?judged|_floor_gate", "name"))


def test_the_notices_are_the_codes():
    assert first_column("Notices") == set(literals("Notice", "code"))
