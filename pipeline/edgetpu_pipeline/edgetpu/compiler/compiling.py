"""The compile stage: compiles a finished int8 model, and compares the result with the input and the prediction."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from edgetpu_pipeline.edgetpu.compiler.bisect import remedy_for
from edgetpu_pipeline.edgetpu.compiler.compiled import is_compiled, read_compiled
from edgetpu_pipeline.edgetpu.compiler.messages import explain_status
from edgetpu_pipeline.edgetpu.compiler.retry import Remedy, Retry
from edgetpu_pipeline.edgetpu.compiler.run import INSTALL_REMEDY, Compiler, CompilerCall, CompilerRun, OutputFile
from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.remedies import after_a_build
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.graph import Graph, Tensor, load_graph, write_graph
from edgetpu_pipeline.recipe.compiler import CompilerSection
from edgetpu_pipeline.records.base import Figure, Notice
from edgetpu_pipeline.records.compilation import Compilation, Disagreement
from edgetpu_pipeline.records.compiler_log import MAPPED, LoggedModel
from edgetpu_pipeline.records.mapping import Mapping

_LAYERS_NAMED = 3


@dataclass(frozen=True)
class Compiled:
    """`graph` is what was compiled in the end, which a remedy may have changed, and `mapping` the prediction for it."""

    record: Compilation
    files: tuple[OutputFile, ...]
    graph: Graph
    notices: tuple[Notice, ...]
    mapping: Mapping


def compile_model(
    graph: Graph,
    name: str,
    section: CompilerSection,
    compiler: Compiler | None,
    mapping: Mapping,
    remedies: Sequence[Remedy] = (),
) -> Compiled:
    """A missing or failing compiler is not an error here: the record says so, and what to do."""
    job = CompilerCall(graph, name, section)
    check_co_compiled(name, section)
    if compiler is None:
        cause = "There is no edgetpu_compiler, so the model is not compiled."
        record = Compilation(status="no_compiler", command=job.command, cause=cause, remedy=INSTALL_REMEDY)
        return Compiled(record, (), graph, (), mapping)
    job = job.but(release=compiler.release)
    if lacking := [flag for flag in job.flags if not job.supports(flag)]:
        raise ToolError(f"Compiler {compiler.version} has no {lacking[0]}.", f"Use compiler 16. {INSTALL_REMEDY}")
    retry = Retry(job, compiler, expected_on_cpu=sum(place.expected_on_cpu for place in mapping.operators))
    retry.run(remedies)
    best = retry.best
    record = Compilation(
        status="failed", command=best.job.command, compiler_version=compiler.version, attempts=tuple(retry.history)
    )
    console: OutputFile = ("compiler_log", f"{name}_compiler_output.log", best.output.encode())
    if best.fault and retry.fault:
        failure = {"cause": retry.fault.cause, "remedy": remedy_for(retry.fault.failure, graph)}
        return Compiled(record.model_copy(update=failure), (console,), graph, (), mapping)
    result = compiled_result(best, record, _predicted_for(best.job, job, mapping))
    return replace(result, files=(*result.files, console), notices=(*_retry_notices(job, retry), *result.notices))


def check_co_compiled(name: str, section: CompilerSection) -> None:
    """The models to compile with `name` are whole and uncompiled, and no result will take another's place."""
    names = [name, *(path.stem for path in section.co_compile)]
    for path in section.co_compile:
        if names.count(path.stem) > 1:
            raise InputError(f"Two of the models to compile together are called {path.stem}.", "Rename one.")
        if is_compiled(load_graph(path)):
            raise InputError(f"{path} is compiled already.", "Co-compile the quantized model that it was made from.")


def _predicted_for(last: CompilerCall, first: CompilerCall, mapping: Mapping) -> Mapping:
    several = last.settings.multiple_subgraphs
    if last.graph is first.graph and several == mapping.multiple_subgraphs:
        return mapping
    tail = len(list(takewhile(lambda place: place.expected_on_cpu, reversed(mapping.operators))))
    target = Target(mapping.compiler_version, several, last.settings.min_runtime_version)
    return after_a_build(predict(last.graph, target, tail_operators=tail))


def _retry_notices(first: CompilerCall, retry: Retry) -> list[Notice]:
    last, notices = retry.best.job, []
    if retry.fault:
        left = f"{retry.best.cpu_operators} of its {len(last.graph.operators)} operators"
        message = f"The whole model does not compile, so its end, {left}, was left to the CPU. {retry.fault.cause}"
        remedy = remedy_for(retry.fault.failure, last.graph)
        notices.append(Notice(code="compiled_in_part", message=message, remedy=remedy))
    if last.settings.multiple_subgraphs and not first.settings.multiple_subgraphs:
        message = "A refused operator stranded layers on the CPU, so the model was compiled in several subgraphs."
        remedy = "Each subgraph costs a round trip, and the feature is experimental: run `benchmark` on a board."
        notices.append(Notice(code="several_subgraphs", message=message, remedy=remedy))
    if last.graph is not first.graph:
        message = "The compiler refused operators that were predicted to map, so they were legalized."
        notices.append(Notice(code="restated_for_compiler", message=message, level="info"))
    return notices


def compiled_result(best: CompilerRun, record: Compilation, mapping: Mapping) -> Compiled:
    """Complete `record` from a run that succeeded, here or elsewhere."""
    graph = best.job.graph
    files, notices = _in_source_order(best)
    rows = tuple(row for model in best.logged for row in model.operators or ())
    disagreements = _disagreements(graph, mapping, best.logged)
    if disagreements or best.cpu_operators != len(mapping.cpu_op_indices):
        cuts = _real_cuts(graph, best.compiled)
        notices.append(_disagreement_notice(mapping, best.cpu_operators, disagreements, cuts))
    runtime, cached, streamed = _runtime_and_weights(best)
    update = {
        "status": "compiled",
        "min_runtime_version": runtime,
        "cpu_operators": _figure(best.cpu_operators, "operators"),
        "cached_bytes": _figure(cached, "bytes"),
        "streamed_bytes": _figure(streamed, "bytes"),
        "subgraphs": _total([model.subgraphs for model in best.logged]),
        "operators": rows,
        "explanations": tuple(map(explain_status, dict.fromkeys(row.status for row in rows if row.status != MAPPED))),
        "disagreements": disagreements,
    }
    return Compiled(record.model_copy(update=update), files, graph, tuple(notices), mapping)


def _in_source_order(best: CompilerRun) -> tuple[tuple[OutputFile, ...], list[Notice]]:
    """A compiled file has no signature, so programs rely on the order of its tensors. Segments go by name."""
    if len(best.compiled) > 1:
        return best.files, []
    ordered = _with_interface_of(best.job.graph, best.compiled[0])
    if ordered is best.compiled[0]:
        return best.files, []
    if ordered is None:
        message = "The compiled file's inputs or outputs are not those of the model that the compiler was given."
        remedy = "Compare the two with `inspect`, and run `benchmark` on a board before you rely on it."
        return best.files, [Notice(code="compiled_interface_differs", message=message, remedy=remedy)]
    files = tuple((role, name, write_graph(ordered) if role == "compiled" else old) for role, name, old in best.files)
    message = "The compiler changed the order of the inputs or outputs. The original order was restored."
    return files, [Notice(code="compiled_order_restored", message=message, level="info")]


def _runtime_and_weights(best: CompilerRun) -> tuple[int | None, int | None, int | None]:
    """The runtime needed, and the bytes cached and streamed: the log's figures, else the file's."""
    cached = _total([model.on_chip_used_bytes for model in best.logged])
    streamed = _total([model.off_chip_bytes for model in best.logged])
    try:
        segments = [segment for segment in map(read_compiled, best.compiled) if segment]
    except InputError:  # The format is Google's to change, and only these figures depend on it.
        return None, cached, streamed
    return (
        max(segment.min_runtime_version for segment in segments),
        sum(segment.cached_bytes for segment in segments) if cached is None else cached,
        sum(segment.streamed_bytes for segment in segments) if streamed is None else streamed,
    )


def _total(values: Sequence[int | None]) -> int | None:
    return None if None in values else sum(value or 0 for value in values)


def _figure(value: int | None, unit: str) -> Figure | None:
    return None if value is None else Figure(value=value, unit=unit, provenance="compiler")


def _disagreements(graph: Graph, mapping: Mapping, logged: Sequence[LoggedModel]) -> tuple[Disagreement, ...]:
    """Compare by kind of operator, since a log names neither layers nor tensors."""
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


def _disagreement_notice(mapping: Mapping, real: int, by_kind: Sequence[Disagreement], cuts: Sequence[str]) -> Notice:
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


def _real_cuts(graph: Graph, compiled: Sequence[Graph]) -> list[str]:
    """The operators that are still in the compiled files, and that no other such operator feeds."""
    left = {(op.kind, op.output.name) for segment in compiled for op in segment.operators if op.outputs}
    on_cpu = {op for op in graph.operators if op.outputs and (op.kind, op.output.name) in left}
    cuts = (op for op in graph.operators if op in on_cpu and not on_cpu.intersection(map(graph.producer, op.operands)))
    return [f"{op.label} in {op.origin}" for op in cuts]


def _with_interface_of(source: Graph, compiled: Graph) -> Graph | None:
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
