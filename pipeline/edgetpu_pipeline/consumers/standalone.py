"""Joins `runtime/coral_model.py` and the modules that it imports into the one file that every build holds.

One file can be copied into any project, and clashes with no module of the application or of another build.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from edgetpu_pipeline import runtime

PROGRAM = "coral_model.py"
_PACKAGE = f"{runtime.__name__}."
# From here on, runner.py serves its own command line and a deploy's checks.
_END_OF_LIBRARY = re.compile(r"^Model = LoadedModel\b.*", re.MULTILINE | re.DOTALL)

_Modules = dict[str, tuple[str, ast.Module]]


@cache
def standalone_program() -> bytes:
    modules = _with_imported(Path(PROGRAM).stem, {})
    imports: list[ast.Import | ast.ImportFrom] = []
    sections, defined = [], set[str]()
    for module, (source, tree) in modules.items():
        header = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        imports += [node for node in header if not _runtime_module(node)]
        code = "".join(source.splitlines(keepends=True)[header[-1].end_lineno :]).strip()
        names = set(_top_level_names(tree))
        for name in sorted(names & defined):
            assert name.startswith("_"), f"Two modules in runtime/ define {name}"
            code = re.sub(rf"(?<![\w.]){name}\b", f"_{module}{name}", code)
        defined |= names
        summary = (ast.get_docstring(tree) or "").splitlines()[0]
        sections.append(f"# {'-' * 118}\n# {summary}\n\n{code}\n")
    head = f'"""{ast.get_docstring(tree)}\n"""\n\n{"".join(_merged(imports))}'
    return "\n\n".join([head, *sections]).encode()


def _with_imported(module: str, found: _Modules) -> _Modules:
    """Adds a module's source and syntax tree to `found`, after those of the modules that it imports."""
    if module not in found:
        source = _END_OF_LIBRARY.sub("", Path(runtime.__file__).with_name(f"{module}.py").read_text("utf-8"))
        tree = ast.parse(source)
        for imported in filter(None, map(_runtime_module, tree.body)):
            _with_imported(imported, found)
        found[module] = source, tree
    return found


def _runtime_module(node: ast.stmt) -> str | None:
    if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith(_PACKAGE):
        return node.module.removeprefix(_PACKAGE)
    return None


def _top_level_names(tree: ast.Module) -> Iterator[str]:
    for node in tree.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            yield from (n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))


def _merged(imports: list[ast.Import | ast.ImportFrom]) -> list[str]:
    """One line for each module, with `__future__` first."""
    lines, taken = set(), defaultdict[str, set[str]](set)
    for node in imports:
        if isinstance(node, ast.ImportFrom):
            taken[str(node.module)].update(map(ast.unparse, node.names))
        else:
            lines.add(f"{ast.unparse(node)}\n")
    lines |= {f"from {module} import {', '.join(sorted(names))}\n" for module, names in taken.items()}
    return sorted(lines, key=lambda line: ("__future__" not in line, line.startswith("from"), line.lower()))
