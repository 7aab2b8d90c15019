"""Takes a file that was compiled elsewhere into the build that it was compiled from."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from edgetpu_pipeline.board.release import verified_files
from edgetpu_pipeline.consumers.base import File
from edgetpu_pipeline.consumers.metadata import with_archive
from edgetpu_pipeline.consumers.segments import check_segment_outputs, check_segments
from edgetpu_pipeline.edgetpu.compiler.compiled import CompiledModel, read_compiled
from edgetpu_pipeline.edgetpu.compiler.compiling import Compiled, compiled_result
from edgetpu_pipeline.edgetpu.compiler.log import decode_log, parse_log
from edgetpu_pipeline.edgetpu.compiler.matching import compare_weights, structural_difference
from edgetpu_pipeline.edgetpu.compiler.run import CompilerCall, CompilerRun
from edgetpu_pipeline.edgetpu.target.cautions import cautions
from edgetpu_pipeline.edgetpu.target.cost import estimate_cost
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.evaluate.gates import mapping_gates
from edgetpu_pipeline.graph import Graph, read_graph
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.recipe.consent import stored_recipe
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.compilation import Compilation
from edgetpu_pipeline.records.compiler_log import CompilerLog, LoggedModel
from edgetpu_pipeline.records.report import OutputFile, Report
from edgetpu_pipeline.selftest.avoidance import selftest_gate
from edgetpu_pipeline.selftest.findings import load_selftest
from edgetpu_pipeline.stages.ownership import ADOPTED
from edgetpu_pipeline.stages.publish import check_writable, previous_report, write_build
from edgetpu_pipeline.support import limits
from edgetpu_pipeline.support.files import read_bytes, reading, sha256
from edgetpu_pipeline.support.wording import counted

_SEGMENT = re.compile(r"_segment_\d+_of_(\d{1,2})(?=_edgetpu)")
_FROM_THE_COMPILER = ("compiled", "co_compiled", "compiler_log")
# Notices about a prediction, an earlier compilation or the folder, which are made afresh.
_OUTDATED_NOTICES = (
    ADOPTED,
    "compiled_in_part",
    "compiled_interface_differs",
    "compiled_order_restored",
    "file_backed_up",
    "mapping_unknown",
    "prediction_disagrees",
    "product_of_activations",
    "several_subgraphs",
    "stray_compiled_file",
    "too_small_to_gain",
    "weights_streamed",
)


def adopt(file: Path, folder: Path, log: Path | None, keys: Mapping[str, Any], skip_weights: bool = False) -> Report:
    """`keys` override the build's gates. Nothing in the folder changes unless the file belongs to the build."""
    before = previous_report(folder) or Report.load(folder)
    check_writable(folder)
    kept = tuple(each for each in before.files if each.role not in _FROM_THE_COMPILER)
    report = before.model_copy(update={"files": kept})
    contents = verified_files(report, folder)
    recipe = stored_recipe(report.recipe, folder).overridden(keys)
    paths = _segments(file)
    name = report.files_of("quantized")[0].name
    settings = recipe.compiler.model_copy(update={"segments": len(paths)})
    job = CompilerCall(read_graph(contents[name]), Path(name).stem, settings)
    _check_segments_suit(report, recipe.model_copy(update={"compiler": settings}), job)
    logs = [log] if log else [beside for path in paths if (beside := path.with_suffix(".log")).is_file()]
    run, evidence = _checked_run(job, paths, logs, skip_weights)
    record = Compilation(status="compiled", command=job.command, compiler_version=run.log.compiler_version)
    compiled = compiled_result(run, record, report.mapping)
    archive = job.graph.envelope.archive  # The compiler drops it.
    files = [(r, n, with_archive(data, archive) if r == "compiled" else data) for r, n, data in compiled.files]
    report = _judged_again(report, recipe, compiled, contents, evidence)
    report = _with_files(report, files, folder)
    if before.files_of("compiled") == report.files_of("compiled"):
        report = report.with_device_verdict(before)
    offered = [path.name for path in (*paths, *logs) if path.parent.samefile(folder)]
    return write_build(report, contents | {name: content for _, name, content in files}, folder, offered)


def _segments(file: Path) -> list[Path]:
    """The file, or all the segments of which it is one."""
    if not (match := _SEGMENT.search(file.name)) or not (count := int(match[1])):
        return [file]
    return [file.with_name(_SEGMENT.sub(f"_segment_{index}_of_{count}", file.name)) for index in range(count)]


def _check_segments_suit(report: Report, recipe: Recipe, job: CompilerCall) -> None:
    """The compiler divides any model, though not every build can be run in segments."""
    try:
        check_segments(recipe)
        check_segment_outputs(recipe, job.graph, is_split=bool(report.files_of("tail")))
    except InputError as error:
        raise InputError(error.cause, f"Compile it in one piece: `{report.compilation.command}`") from error


def _checked_run(
    job: CompilerCall, paths: Sequence[Path], logs: Sequence[Path], skip_weights: bool
) -> tuple[CompilerRun, Notice]:
    """The compiler's run as far as its files tell of it, and a notice of what was compared."""
    contents = [_read(path, limits.MODEL_SIZE) for path in paths]
    graphs = tuple(read_graph(content, str(path)) for content, path in zip(contents, paths, strict=True))
    remedy = f"Compile this build's {job.name}.tflite, and give the result: `{job.command}`"
    programs = [program for program in map(read_compiled, graphs) if program]
    if len(programs) < len(graphs):
        raise InputError(f"{paths[0]} is not compiled: it holds nothing for the Edge TPU.", remedy)
    if difference := structural_difference(job.graph, graphs):
        raise InputError(f"{paths[0]} was compiled from another model: {difference}.", remedy)
    layers = {} if skip_weights else compare_weights(job.graph, contents)
    if missing := [op for op, is_held in layers.items() if not is_held]:
        raise InputError(
            f"{paths[0]} was compiled from another model, or from an earlier build: it lacks the weights of "
            f"{len(missing)} of {counted(len(layers), 'layer')}, first those of {missing[0].origin}.",
            f"{remedy} If you have just done so, add --skip-weights, and let `deploy` check it on the device.",
        )
    texts = [_read(path, limits.LOG_SIZE) for path in logs]
    files: list[File] = [("compiled", f"{s}.tflite", data) for s, data in zip(job.output_stems, contents, strict=True)]
    files += [("compiler_log", f"{stem}.log", text) for stem, text in zip(job.output_stems, texts, strict=False)]
    log = _completed(_parsed(job, logs, texts), programs)
    return CompilerRun(job, "", log, files=tuple(files), compiled=graphs), _evidence(len(layers), bool(logs))


def _read(path: Path, limit: limits.Limit) -> bytes:
    with reading(path):
        limit.check_file(path)
    return read_bytes(path)


def _parsed(job: CompilerCall, logs: Sequence[Path], texts: Sequence[bytes]) -> CompilerLog:
    if not logs:
        return CompilerLog(succeeded=True, models=(LoggedModel(),) * job.settings.segments)
    log, remedy = parse_log("\n".join(map(decode_log, texts))), "Give the right one as --log, or move this one away."
    models = log.models[: job.settings.segments]
    if not log.succeeded or len(models) < job.settings.segments:
        raise InputError(f"{logs[0]} is not the log of a compilation that succeeded.", remedy)
    logged = sum(model.total_ops or sum(row.count for row in model.operators or ()) for model in models)
    if logged not in (0, count := len(job.graph.operators)):
        raise InputError(f"{logs[0]} is another model's log: it has {logged} operators, not {count}.", remedy)
    return log


def _completed(log: CompilerLog, programs: Sequence[CompiledModel]) -> CompilerLog:
    """A log never hides an operator that the file runs on the CPU."""
    models = tuple(
        model.model_copy(
            update={
                "ops_on_cpu": max(model.cpu_count or 0, len(program.cpu_op_indices)),
                "subgraphs": len(program.packages),
            }
        )
        for model, program in zip(log.models, programs, strict=False)
    )
    return log.model_copy(update={"models": models})


def _evidence(layers: int, has_log: bool) -> Notice:
    weights = f"It holds the weights that were looked for, from {counted(layers, 'layer')}."
    message = (
        "The compiled file was made elsewhere. Its inputs, outputs, scales and CPU operators are this build's. "
        f"{weights if layers else 'Its weights were not compared, so it could be from another training run.'} "
        f"{'' if has_log else 'There was no log, so the mapping is read from the file. '}"
        "Its Edge TPU instructions cannot be read."
    )
    return Notice(code=ADOPTED, message=message, remedy="`deploy` and `benchmark` compare its answers on a Coral.")


def _judged_again(
    report: Report, recipe: Recipe, compiled: Compiled, contents: Mapping[str, bytes], evidence: Notice
) -> Report:
    """The other gates judged the same int8 model on the CPU, so they stand. A device's figures do not."""
    graph, record = compiled.graph, compiled.record
    front, tail = (_part(report.files_of(role), contents) for role in ("front", "tail"))
    boxes, host = report.interface.boxes, recipe.output.host
    classes = (boxes and boxes.classes) or len(report.interface.class_names)
    segments = sum(role == "compiled" for role, _, _ in compiled.files)
    selftest = load_selftest()
    cost = estimate_cost(
        graph,
        report.mapping,
        record,
        front=front,
        tail=tail,
        host=host,
        segments=segments,
        classes=classes,
        correction=selftest.correction if selftest else None,
    )
    mapped = mapping_gates(report.mapping, cost, record, recipe.gates)
    tried = selftest_gate(graph, selftest, falls_short=mapped[0].status == "failed")
    fresh = {gate.name: gate for gate in (*mapped, tried) if gate}
    gates = tuple(({gate.name: gate for gate in report.gates} | fresh).values())
    standing = (notice for notice in report.notices if notice.code not in _OUTDATED_NOTICES)
    tools = {**report.tools, "edgetpu_compiler": record.compiler_version}
    update = {
        "passed": all(gate.status != "failed" for gate in gates),
        "gates": gates,
        "notices": (*standing, evidence, *compiled.notices, *cautions(graph, report.mapping, record, cost)),
        "compilation": record,
        "cost": cost,
        "device": None,
        "device_failure": None,
        "tools": {name: version for name, version in tools.items() if version},
        "recipe": report.recipe | {"gates": recipe.gates.model_dump(mode="json", exclude_defaults=True)},
    }
    return report.model_copy(update=update)


def _part(files: Sequence[OutputFile], contents: Mapping[str, bytes]) -> Graph | None:
    return read_graph(contents[files[0].name]) if files else None


def _with_files(report: Report, files: Sequence[File], folder: Path) -> Report:
    """The build may have been moved, so its folder is noted again."""
    added = (OutputFile(role=role, name=name, sha256=sha256(data), size_bytes=len(data)) for role, name, data in files)
    output = {**report.recipe.get("output", {}), "folder": str(folder.absolute())}
    return report.model_copy(update={"files": (*report.files, *added), "recipe": report.recipe | {"output": output}})
