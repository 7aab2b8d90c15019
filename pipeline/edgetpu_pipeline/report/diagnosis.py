"""A diagnosis, for the terminal."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from edgetpu_pipeline.debug.findings import culprits
from edgetpu_pipeline.records.base import figure_text
from edgetpu_pipeline.records.diagnosis import ConventionScore, Diagnosis
from edgetpu_pipeline.records.quantization import LayerError
from edgetpu_pipeline.report.terminal import accuracy_table, notice_lines, sections
from edgetpu_pipeline.support.wording import counted

_MOST_LAYERS, _MOST_CONVENTIONS = 8, 4


def diagnosis_summary(diagnosis: Diagnosis, all_layers: bool) -> RenderableType:
    layers = diagnosis.layers if all_layers else culprits(diagnosis.layers)[:_MOST_LAYERS]
    which = "All layers" if all_layers else f"The {len(layers)} of {len(diagnosis.layers)} that cause the most loss"
    heading = Text(f"{which}, on {counted(diagnosis.layer_samples, 'sample')}, measured on the CPU:")
    legend = Text(
        "SQNR includes the error of earlier layers. Own is the SQNR that the layer would have on exact inputs.", "dim"
    )
    return Group(
        Text(f"\n{diagnosis.subject}\n", "bold"),
        sections(
            ("Findings", notice_lines(diagnosis.findings)),
            ("Accuracy", accuracy_table(diagnosis.accuracy)),
            ("Layers", Group(heading, _layer_table(layers), legend)),
            ("Input", _convention_table(diagnosis.conventions) if diagnosis.conventions else None),
        ),
    )


def _layer_table(layers: Sequence[LayerError]) -> Table:
    table = Table(box=None, padding=(0, 2, 0, 0), pad_edge=False, header_style="dim")
    table.add_column("layer", overflow="fold")
    table.add_column("operator", overflow="fold")
    for heading in ("loss", "SQNR", "own", "saturated", "levels"):
        table.add_column(heading, justify="right", no_wrap=True)
    for layer in layers:
        decibels = (f"{layer.sqnr_db:.1f} dB", f"{layer.own_sqnr_db:.1f} dB")
        usage = (f"{layer.saturated_share:.1%}", str(layer.levels))
        table.add_row(Text(layer.layer), layer.kind, f"{layer.loss_share:.0%}", *decibels, *usage)
    return table


def _convention_table(scores: Sequence[ConventionScore]) -> RenderableType:
    table = Table.grid(padding=(0, 2))
    table.add_column(justify="right")
    for rank, score in enumerate(scores):
        if rank < _MOST_CONVENTIONS or score.stated:
            table.add_row(figure_text(score.score), Text(score.flags + (" (stated)" if score.stated else "")))
    first = scores[0]
    return Group(
        Text(f"The float model's {first.metric} on {counted(first.samples, 'sample')}, measured on the CPU:"), table
    )
