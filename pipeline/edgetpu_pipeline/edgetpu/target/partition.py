"""Predicts where each operator runs. The cut follows the flow of data, not the order of the file."""

from collections.abc import Sequence

from edgetpu_pipeline.edgetpu.target.cycles import macs
from edgetpu_pipeline.edgetpu.target.obstacles import obstacles
from edgetpu_pipeline.edgetpu.target.rules import Verdict, judge
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.records.mapping import Mapping, Placement
from edgetpu_pipeline.support.wording import counted, percentage

_DECODERS = ("TFLite_Detection_PostProcess", "PosenetDecoderOp")
_MOST_CUTS_WEIGHED = 50  # Each costs a pass over the graph, and the first ones have the most to strand.


def predict(graph: Graph, target: Target, as_quantized: bool = False, tail_operators: int = 0) -> Mapping:
    """An unknown operator is taken to map. The last `tail_operators` operators are expected on the CPU."""
    verdicts = _verdicts(graph, target, as_quantized)
    subgraphs = _edgetpu_subgraphs(graph, {op for op, verdict in verdicts.items() if verdict.status == "refused"})
    subgraphs = subgraphs if target.multiple_subgraphs else subgraphs[:1]
    mapped, expected = set().union(*subgraphs), expected_on_cpu(graph, tail_operators)
    indices = {op: index for index, op in enumerate(graph.operators)}
    placements = tuple(
        Placement(
            index=indices[op],
            kind=op.label,
            layer=op.origin,
            fed_by=tuple(indices[feeder] for feeder in _feeders(graph, op)),
            output_shape=op.output.shape if op.outputs else (),
            macs=macs(op),
            verdict=verdict.status,
            runs_on="edgetpu" if op in mapped else "cpu",
            expected_on_cpu=op in expected,
            rule=verdict.rule,
            reason=verdict.reason,
            evidence=verdict.evidence,
            remedy=verdict.remedy,
        )
        for op, verdict in verdicts.items()
    )
    return _mapping(placements, target, len(subgraphs), () if as_quantized else obstacles(graph, target))


def expected_on_cpu(graph: Graph, tail_operators: int = 0) -> set[Operator]:
    """An inline tail, and a detector's own decoder with the conversions around it."""
    decoders = [op for op in graph.operators if op.custom_code in _DECODERS]
    conversions = [feeder for op in decoders for feeder in _feeders(graph, op) if feeder.kind == "DEQUANTIZE"]
    tail = graph.operators[len(graph.operators) - tail_operators :]
    return graph.downstream(decoders).union(conversions, tail)


def _feeders(graph: Graph, op: Operator) -> list[Operator]:
    return list(dict.fromkeys(filter(None, map(graph.producer, op.operands))))


def _verdicts(graph: Graph, target: Target, as_quantized: bool) -> dict[Operator, Verdict]:
    """Weights that are unpacked at run time, from float16 for one, are constants again once quantized."""
    unpacking = (op for op in graph.operators if as_quantized and op.kind in ("DEQUANTIZE", "DENSIFY", "QUANTIZE"))
    weights: dict[Tensor, Tensor] = {}
    for op in unpacking:
        source = weights.get(op.input(0), op.input(0))
        if source.is_constant:
            weights[op.output] = op.output.but(data=source.data)
    return {op: judge(op.substitute(weights), target, as_quantized) for op in graph.operators}


def _edgetpu_subgraphs(graph: Graph, refused: set[Operator]) -> list[set[Operator]]:
    """The devices take turns, as TFLite has them do: each runs all that it can before the other goes on."""
    starts_on_cpu = bool(graph.operators) and graph.operators[0] in refused
    turns: dict[Operator, int] = {}
    subgraphs: dict[int, set[Operator]] = {}
    for op in graph.operators:
        turn = max((turns.get(feeder, 0) for feeder in _feeders(graph, op)), default=0)
        is_cpu_turn = (turn % 2 == 0) == starts_on_cpu
        turns[op] = turn if is_cpu_turn == (op in refused) else turn + 1
        if op not in refused:
            subgraphs.setdefault(turns[op], set()).add(op)
    return [subgraphs[turn] for turn in sorted(subgraphs)]


def _mapping(placements: tuple[Placement, ...], target: Target, subgraphs: int, blocking: tuple[str, ...]) -> Mapping:
    on_cpu = {placement.index: placement for placement in placements if placement.runs_on == "cpu"}
    cuts = [placement for placement in on_cpu.values() if not on_cpu.keys() & placement.fed_by]
    faults = [placement for placement in on_cpu.values() if not placement.expected_on_cpu]
    culprit = max(
        [cut for cut in cuts if not cut.expected_on_cpu][:_MOST_CUTS_WEIGHED],
        key=lambda cut: _weight(stranded_behind(cut, placements)),
        default=faults[0] if faults else None,
    )
    return Mapping(
        compiler_version=target.compiler_version,
        multiple_subgraphs=target.multiple_subgraphs,
        operators=placements,
        cpu_op_indices=tuple(on_cpu),
        unknown_op_indices=tuple(placement.index for placement in placements if placement.verdict == "unknown"),
        cut_op_indices=tuple(cut.index for cut in cuts),
        culprit_index=culprit.index if culprit else None,
        subgraphs=subgraphs,
        obstacles=blocking,
        stranded_compute=Figure(value=_share_of_compute(faults, placements), unit="%", provenance="predicted"),
        summary=_summary(placements, culprit, blocking),
    )


def stranded_behind(cut: Placement, placements: Sequence[Placement]) -> list[Placement]:
    """The cut, and the operators that follow it to the CPU."""
    stranded = {cut.index: cut}
    for placement in placements[cut.index + 1 :]:
        if placement.runs_on == "cpu" and any(index in stranded for index in placement.fed_by):
            stranded[placement.index] = placement
    return list(stranded.values())


def stranding(cut: Placement, placements: Sequence[Placement]) -> str:
    """What a cut costs, as a sentence."""
    stranded = stranded_behind(cut, placements)
    share = _share_of_compute(stranded, placements)
    if len(stranded) == 1 and not share:
        return "It strands nothing else."
    compute = f"{percentage(share)} of the compute" if share else "none of them with weights"
    return f"It leaves {counted(len(stranded), 'operator')} on the CPU, {compute}."


def _share_of_compute(part: Sequence[Placement], whole: Sequence[Placement]) -> float:
    """In percent of the multiply-accumulates; of the operators, in a model that has none."""
    total = sum(placement.macs for placement in whole)
    return 100 * (sum(placement.macs for placement in part) / total if total else len(part) / max(len(whole), 1))


def _weight(placements: Sequence[Placement]) -> tuple[int, int]:
    return sum(placement.macs for placement in placements), len(placements)


def _summary(placements: Sequence[Placement], culprit: Placement | None, blocking: Sequence[str]) -> str:
    if blocking:
        return f"The compiler is predicted to reject this file: {blocking[0]}."
    on_cpu = sum(placement.runs_on == "cpu" for placement in placements)
    unknown = sum(placement.verdict == "unknown" for placement in placements)
    doubt = f" The verdict on {counted(unknown, 'operator')} is unknown." if unknown else ""
    if culprit:
        return (
            f"{on_cpu} of {counted(len(placements), 'operator')} predicted on the CPU. "
            f"The cut is {culprit.kind} in {culprit.layer or f'operator {culprit.index}'}: {culprit.reason}. "
            f"{stranding(culprit, placements)}{doubt}"
        )
    if on_cpu:
        return f"Predicted wholly mapped, but for {counted(on_cpu, 'operator')} of post-processing.{doubt}"
    return f"Predicted wholly mapped: {counted(len(placements), 'operator')}, none refused.{doubt}"
