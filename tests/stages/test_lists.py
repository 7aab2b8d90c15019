import re

from edgetpu_pipeline import build
from edgetpu_pipeline.stages import lower
from tests.helpers.requirements import PROJECT


def test_the_manual_lists_the_stages_and_passes_as_the_code_does():
    lists = re.findall(r"^([A-Z_]+) = (\(.*\))$", (PROJECT / "docs" / "architecture.md").read_text(), re.MULTILINE)
    in_the_code = {"STAGES", *(name for name, value in vars(lower).items() if isinstance(value, tuple))}
    assert {name for name, _ in lists} == in_the_code
    for name, written in lists:
        names = vars(build if name == "STAGES" else lower)
        assert eval(written, dict(names)) == names[name], name
