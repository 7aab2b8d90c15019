"""Writes docs/operators.md from the rules: python -m tests.edgetpu.operator_page"""

from edgetpu_pipeline.edgetpu.target.kinds import KINDS, OTHER_KINDS
from edgetpu_pipeline.edgetpu.target.rules import RULES
from tests.helpers.requirements import PROJECT

PAGE = PROJECT / "docs" / "operators.md"

_TEMPLATE = """\
# Operators

<!-- Generated from the rules. To update it: python -m tests.edgetpu.operator_page -->

`inspect` and every build judge each operator by the tables on this page. An operator **maps**, is **refused**, or is
**unknown**. [The compiler](compiler.md#the-prediction) says how those verdicts become a mapping.

| Evidence | Means |
|---|---|
| Seen | In a real compiled file or log. A size is the largest seen, not a limit. |
| Reported | Someone who ran the compiler says so, with no file to check. |
| Documented | Google says so. Its table is neither complete nor exact, so what is seen overrides it. |
| Inferred | It is the simplest explanation of real results. |
| No evidence | The verdict is unknown. |

## Operators that map

They map unless one of their rules applies, or a rule for every operator. *Version* is the highest that is known to
map. *Runtime* is the first Edge TPU runtime with the operator: compiler 16 targets 14, and compilers 2 to 15 target 13.

{maps}

## Operators that are refused

{refused}

## Operators that are unknown

{unknown}

## Rules that refuse

The name of the rule is in `inspect --json` and in `report.json`.

{refusing_rules}

## Rules that leave it unknown

A refusal goes before these.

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
