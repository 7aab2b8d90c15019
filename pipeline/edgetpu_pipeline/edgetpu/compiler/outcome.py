"""Sets what the compiler did against what it was given, and against what was predicted."""

from collections import Counter
from collections.abc import Sequence

from edgetpu_pipeline.graph import Graph, Tensor
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.compilation import Disagreement
from edgetpu_pipeline.records.compiler_log import MAPPED, LoggedModel
from edgetpu_pipeline.records.mapping import Mapping

_LAYERS_NAMED = 3


def disagreements(graph: Graph, mapping: Mapping, logged: Sequence[LoggedModel]) -> tuple[Disagreement, ...]:
    """By kind, since a log names neither layers nor tensors."""
    rows = [row for model in logged for row in model.operators or ()]
    if not rows:
        return ()
    predicted = Counter(graph.operators[index].kind for index in mapping.cpu_op_indices)
    real = sum((model.cpu_kinds for model in logged), Counter[str]())
    return tuple(
        Disagreement(
            kind=kind,
            predicted=predicted[kind],
            real=real[kind],
            statuses=tuple(dict.fromkeys(row.status for row in rows if row.name == kind and row.status != MAPPED)),
        )
        for kind in sorted(predicted | real)
        if predicted[kind] != real[kind]
    )


def disagreement_notice(mapping: Mapping, real: int, by_kind: Sequence[Disagreement], cuts: Sequence[str]) -> Notice:
    predicted = len(mapping.cpu_op_indices)
    kinds = ", ".join(f"{entry.kind} {entry.real}, not {entry.predicted}" for entry in by_kind)
    return Notice(
        code="prediction_disagrees",
        message=f"Operators on the CPU: the compiler left {real}, and {predicted} were predicted"
        + (f" ({kinds})." if kinds else ".")
        + (f" It cut the model at {', '.join(cuts[:_LAYERS_NAMED])}." if cuts else ""),
        remedy="The compiler's figures are the ones that count. `inspect` on its log explains each status.",
        level="warning" if real > predicted else "info",
    )


def real_cuts(graph: Graph, compiled: Sequence[Graph]) -> list[str]:
    """The operators that are still in the compiled files, with none such feeding them."""
    left = {(op.kind, op.output.name) for segment in compiled for op in segment.operators if op.outputs}
    on_cpu = {op for op in graph.operators if op.outputs and (op.kind, op.output.name) in left}
    cuts = (op for op in graph.operators if op in on_cpu and not on_cpu.intersection(map(graph.producer, op.operands)))
    return [f"{op.label} in {op.origin}" for op in cuts]


def with_interface_of(source: Graph, compiled: Graph) -> Graph | None:
    """`compiled`, with its inputs and outputs in the source's order. None if they are not the source's at all."""
    inputs, outputs = _in_order(source.inputs, compiled.inputs), _in_order(source.outputs, compiled.outputs)
    if inputs is None or outputs is None:
        return None
    unchanged = (inputs, outputs) == (compiled.inputs, compiled.outputs)
    return compiled if unchanged else compiled.but(inputs=inputs, outputs=outputs)


def _in_order(wanted: Sequence[Tensor], found: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
    wanted_keys, found_keys = ([(tensor.name, tensor.dtype) for tensor in side] for side in (wanted, found))
    if wanted_keys == found_keys:
        return found
    return (
        tuple(found[found_keys.index(key)] for key in wanted_keys)
        if sorted(wanted_keys) == sorted(found_keys)
        else None
    )
