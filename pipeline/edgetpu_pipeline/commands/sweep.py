"""Builds a recipe at several input sizes, and measures each on a Coral if there is one."""

from collections.abc import Sequence
from pathlib import Path

from edgetpu_pipeline.board.local import probe
from edgetpu_pipeline.build import build_edgetpu
from edgetpu_pipeline.commands.deploy import benchmark
from edgetpu_pipeline.errors import InputError, PipelineError
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.recipe.source import height_and_width
from edgetpu_pipeline.records.report import Report
from edgetpu_pipeline.records.sweep import SWEEP_FILE, SWEEP_PAGE, Sweep, SweptSize
from edgetpu_pipeline.report.sweep import sweep_page
from edgetpu_pipeline.report.verdict import headline, outcome
from edgetpu_pipeline.stages.publish import check_writable
from edgetpu_pipeline.support.files import write_atomically
from edgetpu_pipeline.support.progress import announce
from edgetpu_pipeline.support.wording import shape_text

_MOST_SIZES = 32


def parse_sizes(text: str) -> list[tuple[int, int]]:
    """Each size once, the smallest first."""
    sizes = set()
    for item in filter(str.strip, text.split(",")):
        try:
            sizes.add(height_and_width(item))
        except ValueError as error:
            raise InputError(f"--sizes has {item!r}, which {error}.", "Put commas between the sizes.") from None
    if not 0 < len(sizes) <= _MOST_SIZES:
        raise InputError(f"A sweep takes from 1 to {_MOST_SIZES} sizes.", "Give them as in --sizes 256,320,192x320")
    return sorted(sizes, key=lambda size: (size[0] * size[1], size))


def sweep(recipe: Recipe, sizes: Sequence[tuple[int, int]], folder: Path) -> Sweep:
    """A size that cannot be built is listed with its cause. If none can be, the first error is raised."""
    check_writable(folder)
    rows, errors = [], []
    for size in sizes:
        name = shape_text(size)
        announce(f"Building at {name}")
        sized = recipe.overridden({"source.size": size, "output.folder": folder / name})
        try:
            report = build_edgetpu(sized)
        except PipelineError as error:
            errors.append(error)
            rows.append(SweptSize(size=name, outcome="error", message=f"{error.cause} {error.remedy}"))
        else:
            rows.append(_row(name, *_measured(sized, report)))
    if len(errors) == len(sizes):
        raise errors[0]
    result = Sweep(name=recipe.name, sizes=tuple(rows))
    write_atomically(folder / SWEEP_FILE, result.model_dump_json(indent=2))
    write_atomically(folder / SWEEP_PAGE, sweep_page(result))
    return result


def _measured(recipe: Recipe, report: Report) -> tuple[Report, str]:
    """The report with a benchmark in it, or else why one that was due did not run."""
    board = recipe.board
    if not (board.host or board.local or board.device or (report.compiled and probe(board.python).usable)):
        return report, ""
    try:
        return benchmark(recipe, report), ""
    except PipelineError as error:  # A crash on the Coral is in the stored report, and fails the size.
        return Report.load(recipe.out), f" It was not measured: {error.cause} {error.remedy}"


def _row(size: str, report: Report, problem: str) -> SweptSize:
    accuracy, device = report.accuracy, report.device
    if device and device.provenance == "edgetpu" and device.accuracy:
        accuracy = device.accuracy
    return SweptSize(
        size=size,
        outcome=outcome(report),
        message=headline(report) + problem,
        metric=next((each for each in accuracy.metrics if each.against == "labels"), None) if accuracy else None,
        samples=accuracy.samples if accuracy else 0,
        frame=report.cost.latency[0],
        cached_bytes=report.cost.cached_bytes,
        streamed_bytes=report.cost.streamed_bytes,
        measured=device.latency.p50 if device else None,
    )
