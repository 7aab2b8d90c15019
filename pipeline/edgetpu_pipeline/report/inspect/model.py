"""The view of an uncompiled model: the verdict, the one operator most to blame, and the cost."""

import shlex
from collections import defaultdict
from pathlib import Path

from rich.console import Group, RenderableType
from rich.text import Text

from edgetpu_pipeline.edgetpu.target.partition import stranding
from edgetpu_pipeline.edgetpu.target.rules import ABSORBED
from edgetpu_pipeline.records.mapping import Cost, ModelInspection, Placement, Prediction
from edgetpu_pipeline.report.inspect import parts
from edgetpu_pipeline.report.inspect.parts import BAD, DOUBTFUL, GOOD, QUIET, Row, text
from edgetpu_pipeline.report.speed import estimate_lines
from edgetpu_pipeline.support.wording import byte_size, counted, shape_text

_GROUPS_SHOWN = 4
_KINDS = {"full": "quantized", "partial": "partly quantized", "none": "float"}
_COLOURS = {"maps": GOOD, "unknown": DOUBTFUL, "refused": BAD}


def model_view(model: ModelInspection, path: Path, every_operator: bool) -> RenderableType:
    kind = "float, with only its weights quantized" if model.weights_only else _KINDS[model.quantization]
    facts = (kind, "not compiled", counted(len(model.operators), "operator"))
    heading = parts.title(path.name, *facts, byte_size(model.size_bytes))
    final = model.once_quantized or model
    return parts.sections(
        Group(heading, parts.labelled([*parts.port_rows(model.inputs, model.outputs), *_float_tensors(model)])),
        _operator_table(final) if every_operator else None,
        Group(_verdict("As it is", model), *_rejection(model)) if model.once_quantized else None,
        Group(
            _verdict("Once quantized" if model.once_quantized else "Predicted", final),
            *_rejection(final),
            parts.labelled([*_culprit(final), *_others(final, "refused"), *_others(final, "unknown")]),
        ),
        _cost(final.cost) if final.cost.latency else None,
        _next_step(model, path),
    )


def _float_tensors(model: ModelInspection) -> list[Row]:
    """List the float tensors, unless the whole model is float, which the title already says."""
    if model.quantization == "none" or not model.float_tensors:
        return []
    return [("In float", parts.at_most(_GROUPS_SHOWN, [text(name) for name in model.float_tensors]))]


def _verdict(label: str, prediction: Prediction) -> Text:
    remaining = [place for place in prediction.operators if place.rule != ABSORBED.rule]
    total, on_cpu = len(remaining), sum(place.runs_on == "cpu" for place in remaining)
    if prediction.obstacles:
        verdict = ("the compiler would reject this file", BAD)
    elif not on_cpu:
        verdict = ("wholly on the Edge TPU", DOUBTFUL if prediction.unknown_op_indices else GOOD)
    elif on_cpu == total:
        verdict = ("nothing on the Edge TPU", BAD)
    elif prediction.culprit_index is None:
        verdict = (f"on the Edge TPU, but for {counted(on_cpu, 'operator')} of post-processing", GOOD)
    else:
        verdict = (f"{total - on_cpu} on the Edge TPU, {on_cpu} on the CPU", BAD)
    subgraphs = f", in {counted(prediction.subgraphs, 'subgraph')}" if prediction.multiple_subgraphs else ""
    basis = f"{'' if label == 'Predicted' else 'predicted '}for compiler {prediction.compiler_version}{subgraphs}"
    return text((f"{label}: ", "bold"), (verdict[0], f"bold {verdict[1]}"), (f"  {basis}", QUIET))


def _rejection(prediction: Prediction) -> list[RenderableType]:
    reasons = [text(f"{obstacle}.") for obstacle in prediction.obstacles]
    return [parts.labelled([("Because", parts.at_most(_GROUPS_SHOWN, reasons))])] if reasons else []


def _culprit(prediction: Prediction) -> list[Row]:
    if prediction.culprit_index is None:
        return []
    cut = prediction.operators[prediction.culprit_index]
    return [
        ("The cut", text((cut.kind, "bold"), f" in {cut.layer}", (f"  operator {cut.index}", QUIET))),
        ("Why", f"{cut.reason[:1].upper()}{cut.reason[1:]}. {stranding(cut, prediction.operators)}"),
        ("Evidence", cut.evidence),
        ("Remedy", cut.remedy),
    ]


def _others(prediction: Prediction, verdict: str) -> list[Row]:
    """Return one line for each rule, however many operators it applies to."""
    groups: defaultdict[tuple[str, str], list[Placement]] = defaultdict(list)
    for place in prediction.operators:
        if place.verdict == verdict and place.index != prediction.culprit_index and not place.expected_on_cpu:
            groups[place.rule, place.kind if place.rule == "operator" else ""].append(place)
    lines = [_group_line(group) for group in groups.values()]
    return [("Unknown" if verdict == "unknown" else "Also", parts.at_most(_GROUPS_SHOWN, lines))] if lines else []


def _group_line(group: list[Placement]) -> Text:
    first = group[0]
    more = f" And {len(group) - 1} more like it." if len(group) > 1 else ""
    return text((first.kind, _COLOURS[first.verdict]), f" in {first.layer}: {first.reason}.", (more, QUIET))


def _cost(cost: Cost) -> RenderableType:
    streamed = cost.streamed_bytes.value
    fit = (f"about {byte_size(streamed)} will be streamed at every run", DOUBTFUL) if streamed else "they fit its cache"
    return Group(
        text(("Cost", "bold"), ("  estimated, not measured", QUIET)),
        parts.labelled(
            [
                ("Compute", f"{cost.macs.value / 1e6:,.{0 if cost.macs.value >= 1e7 else 2}f} million MACs"),
                ("Weights", text(f"{byte_size(cost.parameter_bytes.value)} on the Edge TPU: ", fit)),
                ("Latency", Group(*map(text, estimate_lines(cost)))),
            ]
        ),
    )


def _operator_table(prediction: Prediction) -> RenderableType:
    def row(place: Placement) -> list[Text]:
        verdict = "stranded" if place.verdict == "maps" and place.runs_on == "cpu" else place.verdict
        rule = "" if place.rule == "operator" else f" ({place.rule})"
        return [
            text((str(place.index), QUIET)),
            text(place.kind),
            text(shape_text(place.output_shape)),
            text((verdict + rule, _COLOURS.get(verdict, DOUBTFUL))),
            text((place.layer, QUIET)),
        ]

    return parts.columns(map(row, prediction.operators))


def _next_step(model: ModelInspection, path: Path) -> RenderableType:
    command = f"edgetpu-pipeline build-edgetpu --model {shlex.quote(str(path))}"
    if model.once_quantized:
        purpose, command = "To quantize and compile it", f"{command} --data SAMPLES"
    else:
        purpose = "To compile it" if model.culprit_index is None and not model.obstacles else "To repair and compile it"
    return Group(
        text(("Only the compiler can tell for sure whether a model compiles. ", QUIET), f"{purpose}:"),
        text((f"  {command}", "cyan")),
    )
