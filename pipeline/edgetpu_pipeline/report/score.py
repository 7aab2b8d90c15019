"""What `evaluate` shows in the terminal."""

from pathlib import Path

from rich.console import Group, RenderableType
from rich.text import Text

from edgetpu_pipeline.records.accuracy import Accuracy, FileScore
from edgetpu_pipeline.records.base import PROVENANCE_WORDS, figure_text
from edgetpu_pipeline.report.terminal import accuracy_table, gate_table, notice_lines, sections, short_path
from edgetpu_pipeline.support.wording import counted


def score_summary(score: FileScore) -> RenderableType:
    files = [short_path(Path(file).absolute()) for file in (score.file, score.front, score.tail) if file]
    compared = accuracy_table(score.accuracy, "int8" if score.quantized else "this file")
    return sections(
        ("Model", Text(", then ".join(files))),
        ("Source", Text(short_path(Path(score.source))) if score.source else None),
        ("Input", Text(score.explanation) if score.explanation else None),
        ("Accuracy", compared if score.source else _alone(score.accuracy)),
        ("Gates", gate_table(score.gates) if score.gates else None),
        ("Notes", notice_lines(score.notices) if score.notices else None),
    )


def _alone(accuracy: Accuracy) -> RenderableType:
    heading = f"On {counted(accuracy.samples, 'sample')}, {PROVENANCE_WORDS[accuracy.provenance]}:"
    return Group(Text(heading), *(Text(f"{metric.name}: {figure_text(metric.built)}") for metric in accuracy.metrics))
