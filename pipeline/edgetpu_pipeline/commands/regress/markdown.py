"""A run as Markdown, for a CI job's summary or a comment."""

import re
from collections.abc import Iterator

from edgetpu_pipeline.commands.regress.results import STATUS_WORDS, ModelResult, Run
from edgetpu_pipeline.support.wording import amount

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&#$!@]")


def markdown_summary(run: Run) -> str:
    lines = [f"## Nightly run: {_plain(run.headline)}", "", f"{run.tally.capitalize()}.", ""]
    lines += ["| Model | Result | Main figure | Baseline |", "|---|---|---|---|", *map(_row, run.worst_first)]
    for result in run.worst_first:
        if result.findings or result.diff:
            lines += _details(result)
    return "\n".join(lines) + "\n"


def _row(result: ModelResult) -> str:
    status = f"**{STATUS_WORDS[result.status]}**" if result.exit_code else STATUS_WORDS[result.status]
    new, old = next(((check.current, check.baseline) for check in result.checks if check.current), (None, None))
    now = f"{new.label}: {amount(new.value, new.unit)}" if new else ""
    before = amount(old.value, old.unit) if old else ""
    return f"| {_plain(result.name)} | {status} | {_plain(now)} | {_plain(before)} |"


def _details(result: ModelResult) -> Iterator[str]:
    yield from ("", f"### {_plain(result.name)}: {STATUS_WORDS[result.status]}")
    if result.findings:
        yield from ("", *(f"- {_plain(finding)}" for finding in result.findings))
    if result.diff:  # Each line starts with a sign, so none can close the fence.
        yield from ("", "```diff", *map(_one_line, result.diff), "```")


def _plain(text: str) -> str:
    """Text on one line, with nothing left in it that Markdown would act on."""
    return _MARKUP.sub(r"\\\g<0>", _one_line(text))


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
