"""The stage that judges what the others found, and makes the report."""

from collections.abc import Iterator
from datetime import UTC, datetime

from edgetpu_pipeline.edgetpu.target.cautions import cautions
from edgetpu_pipeline.edgetpu.target.cost import estimate_cost
from edgetpu_pipeline.evaluate.feeding import low_score_notices
from edgetpu_pipeline.evaluate.gates import accuracy_gates, latency_gate, mapping_gates
from edgetpu_pipeline.importers.source import READ_AS_ONNX, TENSORFLOW_FORMATS, is_pytorch
from edgetpu_pipeline.records.base import Gate, Notice
from edgetpu_pipeline.records.mapping import Cost
from edgetpu_pipeline.records.quantization import QuantizationSummary
from edgetpu_pipeline.records.report import OutputFile, Report
from edgetpu_pipeline.rewrites.front.join import front_notices
from edgetpu_pipeline.selftest.avoidance import selftest_gate, selftest_notices
from edgetpu_pipeline.selftest.findings import digest
from edgetpu_pipeline.stages.interface import describe_interface
from edgetpu_pipeline.stages.state import Build
from edgetpu_pipeline.stages.verify import full_integer_gate
from edgetpu_pipeline.support import tools
from edgetpu_pipeline.support.files import sha256


def gate(build: Build) -> None:
    recipe, inputs, model, compiled, files = build.recipe, build.inputs, build.model, build.compiled, build.files
    cost = _cost(build)
    gates = tuple(_gates(build, cost))
    build.report = Report(
        name=recipe.name,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        passed=all(each.status != "failed" for each in gates) and not build.compiler_is_missed,
        gates=gates,
        notices=tuple(dict.fromkeys(_notices(build, cost))),
        files=tuple(OutputFile(role=r, name=n, sha256=sha256(data), size_bytes=len(data)) for r, n, data in files),
        interface=describe_interface(build),
        accuracy=build.evaluation.accuracy if build.evaluation else None,
        parity=build.parity,
        compilation=compiled.record,
        cost=cost,
        source_format=inputs.source.format,
        hashes=inputs.hashes,
        definitions=inputs.definitions,
        tools=_tools(build),
        recipe=inputs.recipe.model_dump(mode="json", exclude_defaults=True) | {"name": recipe.name},
        rewrites=model.rewrites,
        quantization=QuantizationSummary(
            calibration_samples=len(inputs.dataset.calibration or ()),
            attempts=build.attempts,
            choices=model.choices,
            layers=model.layers,
        ),
        mapping=compiled.mapping,
    )


def _cost(build: Build) -> Cost:
    compiled, consumer = build.compiled, build.inputs.consumer
    return estimate_cost(
        compiled.graph,
        compiled.mapping,
        compiled.record,
        front=build.front,
        tail=build.delivery.tail,
        host=build.recipe.output.host,
        correction=build.selftest.correction if build.selftest else None,
        segments=build.recipe.compiler.segments,
        classes=(consumer.boxes and consumer.boxes.classes) or len(consumer.subject.class_names),
    )


def _gates(build: Build, cost: Cost) -> Iterator[Gate]:
    yield full_integer_gate(build.problems)
    if build.parity_gate:
        yield build.parity_gate
    yield from accuracy_gates(build.evaluation.accuracy if build.evaluation else None, build.recipe.gates)
    mapped = mapping_gates(build.compiled.mapping, cost, build.compiled.record, build.recipe.gates)
    falls_short = build.compiled.record.status == "failed" or mapped[0].status == "failed"
    if tried := selftest_gate(build.compiled.graph, build.selftest, falls_short):
        yield tried
    yield from mapped
    if latency := latency_gate(None, "cpu", build.recipe.gates):
        yield latency


def _notices(build: Build, cost: Cost) -> Iterator[Notice]:
    yield from (*build.inputs.source.notices, *build.inputs.dataset.notices, *build.warnings)
    for stage in (build.model, build.delivery, build.compiled, build.evaluation):
        yield from stage.notices if stage else ()
    yield from front_notices(build.front) if build.front else ()
    yield from selftest_notices(build.selftest, build.compiled.record)
    yield from cautions(build.compiled.graph, build.compiled.mapping, build.compiled.record, cost)
    if build.evaluation:
        yield from low_score_notices(build.evaluation.accuracy, build.inputs.dataset)


def _tools(build: Build) -> dict[str, str]:
    """The versions of those that had a part in this build."""
    format = build.inputs.source.format
    versions = tools.tool_versions(
        (tools.TENSORFLOW if format in TENSORFLOW_FORMATS or len(build.attempts) > 1 else ())
        + (tools.ONNX if format in READ_AS_ONNX else ())
        + (tools.PYTORCH if is_pytorch(format) else ())
    )
    compiler = build.compiled.record.compiler_version
    others = {"edgetpu_compiler": compiler, "selftest": digest(build.selftest)}
    return versions | {name: version for name, version in others.items() if version}
