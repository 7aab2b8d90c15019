import ast
from collections import defaultdict

from tests.helpers.requirements import PROJECT

PACKAGE = PROJECT / "pipeline" / "edgetpu_pipeline"
# Both are released: one is a record that a Report holds, and the other ships with every build.
RELEASED_TWICE = {"Placement": ["records/mapping.py", "runtime/resize.py"]}


def test_no_two_public_classes_share_a_name():
    homes = defaultdict(list)
    for file in sorted(PACKAGE.rglob("*.py")):
        for node in ast.parse(file.read_bytes()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(file.relative_to(PACKAGE).as_posix())
    assert {name: files for name, files in homes.items() if len(files) > 1} == RELEASED_TWICE
