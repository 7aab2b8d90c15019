"""A build's report as one offline page."""

from collections.abc import Iterator, Mapping
from typing import Any

from edgetpu_pipeline.records.estimate import ESTIMATED
from edgetpu_pipeline.records.quantization import LayerError
from edgetpu_pipeline.records.report import Report
from edgetpu_pipeline.report import graph_drawing, highlights, speed, verdict
from edgetpu_pipeline.report.estimate import measured_on
from edgetpu_pipeline.report.pages import render_page
from edgetpu_pipeline.report.sample_panels import panels
from edgetpu_pipeline.support.wording import amount, shape_text

_WORST_LAYERS = 6


def render_report(report: Report) -> str:
    graph = graph_drawing.draw_graph(report)
    return render_page(
        "report.html",
        report=report,
        outcome=verdict.outcome(report),
        headline=verdict.headline(report),
        gates=verdict.all_gates(report),
        notices=(*report.notices, *(report.device.notices if report.device else ())),
        steps=verdict.next_steps(report),
        highlights=highlights.highlights(report),
        reference_name=highlights.reference_name,
        change_text=highlights.change_text,
        measured_on=measured_on,
        ESTIMATED=ESTIMATED,
        graph=graph,
        operator_facts=[_facts(node) for node in graph.nodes],
        PLACE_WORDS=graph_drawing.PLACE_WORDS,
        BOX_SIZE=(graph_drawing.BOX_WIDTH, graph_drawing.BOX_HEIGHT),
        worst_layers=sorted(report.quantization.layers, key=_harm, reverse=True)[:_WORST_LAYERS],
        panels=panels,
        speed=speed,
        settings=list(_settings(report.recipe)),
    )


def _harm(layer: LayerError) -> tuple[float, float]:
    return layer.loss_share or 0, -(layer.sqnr_db if layer.own_sqnr_db is None else layer.own_sqnr_db)


def _facts(node: graph_drawing.DrawnNode) -> dict[str, str]:
    """Return what the panel beside the graph says of an operator."""
    operator = node.operator
    facts = {
        "style": node.place,
        "place": graph_drawing.PLACE_WORDS[node.place],
        "kind": operator.kind,
        "layer": operator.layer,
        "index": str(operator.index),
        "output": shape_text(operator.output_shape) if operator.output_shape else "",
        "compute": amount(operator.macs, "MACs") if operator.macs else "",
        "reason": operator.reason,
        "evidence": operator.evidence,
        "rule": operator.rule,
        "remedy": operator.remedy,
    }
    return {name: text for name, text in facts.items() if text}


def _settings(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Return the recipe's keys that have a value, with dots between sections."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _settings(value, f"{prefix}{key}.")
        elif value not in (None, [], ()):
            yield prefix + key, value
