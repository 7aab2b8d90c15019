"""Writes docs/operators.md from the rules: python -m tests.edgetpu.operator_page"""

from edgetpu_pipeline.edgetpu.target.kinds import KINDS, OTHER_KINDS
from edgetpu_pipeline.edgetpu.target.rules import RULES
from tests.helpers.requirements import PROJECT

PAGE = PROJECT / "docs" / "operators.md"

_TEMPLATE = """\
# Operators

<!-- Generated from the rules. To update it: python -m tests.edgetpu.operator_page -->

`inspect` and every build use these tables to predict whether each operator **maps** to the Edge TPU, is **refused** by
the compiler, or is **unknown**. [The compiler](compiler.md#the-prediction) explains how these verdicts combine.

| Evidence | Meaning |
|---|---|
| Seen | It appears in a real compiled file or log. A stated size is the largest seen, and not a limit. |
| Reported | Someone who ran the compiler reported it, but published no file to check. |
| Documented | Google documents it. That table has gaps and errors, so real results take precedence. |
| Inferred | It is the simplest explanation of real results. |
| No evidence | The verdict is unknown. |

## Operators that map

These operators map unless a rule below applies. *Version* is the highest operator version known to map. *Runtime* is
the first Edge TPU runtime that supports the operator. Compiler 16 targets runtime 14, and compilers 2 to 15 target 13.

{maps}

## Operators that are refused

{refused}

## Operators that are unknown

{unknown}

## Rules that refuse

`inspect --json` and `report.json` name the rule that applied.

{refusing_rules}

## Rules that make the verdict unknown

These apply only if no rule refuses the operator.

{doubting_rules}
"""


def _table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(map(str, cells)) + " |" for cells in lines)


def _mapping_kinds():
    rows = [
        [name, kind.highest_version, kind.runtime or "any", kind.evidence, _rule_names(name)]
        for name, kind in KINDS.items()
        if kind.status == "maps"
    ]
    return _table(["Operator", "Version", "Runtime", "Evidence", "Rules"], rows)


def _rule_names(kind):
    return ", ".join(f"`{rule.name}`" for rule in RULES if kind in rule.kinds)


def _other_kinds(status):
    kinds = {**KINDS, "All others": OTHER_KINDS}
    rows = [[name, kind.evidence, kind.remedy] for name, kind in kinds.items() if kind.status == status]
    return _table(["Operator", "Evidence", "Remedy"], rows)


def _rules(status):
    rows = [
        [f"`{rule.name}`", ", ".join(rule.kinds) or "Every operator", rule.condition, rule.evidence, rule.remedy]
        for rule in RULES
        if rule.status == status
    ]
    return _table(["Rule", "For", "When", "Evidence", "Remedy"], rows)


def operator_page():
    return _TEMPLATE.format(
        maps=_mapping_kinds(),
        refused=_other_kinds("refused"),
        unknown=_other_kinds("unknown"),
        refusing_rules=_rules("refused"),
        doubting_rules=_rules("unknown"),
    )


if __name__ == "__main__":
    PAGE.write_text(operator_page())
