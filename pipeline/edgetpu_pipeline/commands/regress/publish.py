"""Writes a run's files: for programs, for CI systems and for people."""

from pathlib import Path

from edgetpu_pipeline.commands.regress.ci import junit_xml, markdown_summary
from edgetpu_pipeline.commands.regress.history import read_history
from edgetpu_pipeline.commands.regress.index import render_index
from edgetpu_pipeline.commands.regress.results import Run, Shard
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.stages.publish import check_writable
from edgetpu_pipeline.support.files import write_atomically

INDEX_FILE = "index.html"
JUNIT_FILE = "junit.xml"
SUMMARY_FILE = "summary.md"
SHARD_FILES = "shard-*-of-*.json"


def results_file(shard: Shard | None) -> str:
    return f"shard-{shard.index}-of-{shard.count}.json" if shard else "results.json"


def clear(out: Path, shard: Shard | None) -> None:
    """Remove the last run's verdicts, so that they cannot stand in for a run that never ends."""
    check_writable(out)
    files = [out / name for name in (INDEX_FILE, JUNIT_FILE, SUMMARY_FILE, results_file(shard))]
    found = [file for file in files if file.exists()]
    if found and not any(map(_holds_a_run, (out / results_file(None), *out.glob(SHARD_FILES)))):
        raise InputError(
            f"The run would overwrite {found[0]}, which no run in that folder wrote.",
            "Give another folder as --out, or move that file away.",
        )
    for file in found:
        file.unlink(missing_ok=True)


def _holds_a_run(file: Path) -> bool:
    try:
        Run.model_validate_json(file.read_bytes())
    except (OSError, ValueError):
        return False
    return True


def publish(run: Run, out: Path, history_file: Path) -> None:
    write_atomically(out / results_file(run.shard), run.model_dump_json(indent=1) + "\n")
    write_atomically(out / JUNIT_FILE, junit_xml(run))
    write_atomically(out / SUMMARY_FILE, markdown_summary(run))
    write_atomically(out / INDEX_FILE, render_index(run, read_history(history_file)))
