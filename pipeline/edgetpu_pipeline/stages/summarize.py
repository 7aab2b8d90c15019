"""Sums up what a build's stages found: its gates, and its report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from edgetpu_pipeline.consumers.base import Delivery, File
from edgetpu_pipeline.edgetpu.compiler.compiling import Compiled
from edgetpu_pipeline.edgetpu.target.cautions import cautions
from edgetpu_pipeline.edgetpu.target.cost import estimate_cost
from edgetpu_pipeline.evaluate.accuracy import Evaluation
from edgetpu_pipeline.evaluate.feeding import low_score_notices
from edgetpu_pipeline.evaluate.gates import accuracy_gates, latency_gate, mapping_gates
from edgetpu_pipeline.importers.source import READ_AS_ONNX, TENSORFLOW_FORMATS, is_pytorch
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.base import Gate, Notice
from edgetpu_pipeline.records.mapping import Cost
from edgetpu_pipeline.records.quantization import QuantizationSummary
from edgetpu_pipeline.records.report import OutputFile, Report
from edgetpu_pipeline.stages.fallback import Climbed
from edgetpu_pipeline.stages.interface import describe_interface
from edgetpu_pipeline.stages.load import Inputs
from edgetpu_pipeline.stages.source_parity import CheckedParity
from edgetpu_pipeline.stages.verify import full_integer_gate
from edgetpu_pipeline.support import tools
from edgetpu_pipeline.support.files import sha256


@dataclass(frozen=True)
class Findings:
    """Each stage's result. A stage that had nothing to work on has None."""

    inputs: Inputs
    data_warnings: tuple[Notice, ...]
    climbed: Climbed
    delivery: Delivery
    compiled: Compiled
    evaluation: Evaluation | None
    parity: CheckedParity | None


def compiler_is_missed(recipe: Recipe, compiled: Compiled) -> bool:
    status = compiled.record.status
    return status == "failed" or (status == "no_compiler" and recipe.compiler.required)


def summarize(recipe: Recipe, found: Findings, files: Sequence[File]) -> Report:
    inputs, model, compiled = found.inputs, found.climbed.model, found.compiled
    cost = estimate_cost(compiled.graph, compiled.mapping, compiled.record)
    gates = tuple(_gates(recipe, found, cost))
    return Report(
        name=recipe.name,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        passed=all(gate.status != "failed" for gate in gates) and not compiler_is_missed(recipe, compiled),
        gates=gates,
        notices=tuple(dict.fromkeys(_notices(found))),
        files=tuple(OutputFile(role=r, name=n, sha256=sha256(data), size_bytes=len(data)) for r, n, data in files),
        interface=describe_interface(replace(found.delivery, model=compiled.graph), inputs, model.transposed_outputs),
        accuracy=found.evaluation.accuracy if found.evaluation else None,
        parity=found.parity.parity if found.parity else None,
        compilation=compiled.record,
        cost=cost,
        source_format=inputs.source.format,
        hashes=inputs.hashes,
        definitions=inputs.definitions,
        tools=_tools(found),
        recipe=inputs.recipe.model_dump(mode="json", exclude_defaults=True) | {"name": recipe.name},
        rewrites=model.rewrites,
        quantization=QuantizationSummary(
            calibration_samples=len(inputs.dataset.calibration or ()),
            attempts=found.climbed.attempts,
            choices=model.choices,
            layers=model.layers,
        ),
        mapping=compiled.mapping,
    )


def _gates(recipe: Recipe, found: Findings, cost: Cost) -> Iterator[Gate]:
    yield full_integer_gate(found.climbed.model.problems)
    if found.parity:
        yield found.parity.gate
    yield from accuracy_gates(found.evaluation.accuracy if found.evaluation else None, recipe.gates)
    yield from mapping_gates(found.compiled.mapping, cost, found.compiled.record, recipe.gates)
    if latency := latency_gate(None, "cpu", recipe.gates):
        yield latency


def _notices(found: Findings) -> Iterator[Notice]:
    yield from (*found.inputs.source.notices, *found.inputs.dataset.notices, *found.data_warnings)
    for stage in (found.climbed.model, found.delivery, found.compiled, found.evaluation):
        yield from stage.notices if stage else ()
    yield from cautions(found.compiled.graph, found.compiled.mapping, found.compiled.record)
    if found.evaluation:
        yield from low_score_notices(found.evaluation.accuracy, found.inputs.dataset)


def _tools(found: Findings) -> dict[str, str]:
    """The versions of those that had a part in this build."""
    format = found.inputs.source.format
    versions = tools.tool_versions(
        (tools.TENSORFLOW if format in TENSORFLOW_FORMATS or len(found.climbed.attempts) > 1 else ())
        + (tools.ONNX if format in READ_AS_ONNX else ())
        + (tools.PYTORCH if is_pytorch(format) else ())
    )
    compiler = found.compiled.record.compiler_version
    return versions | ({"edgetpu_compiler": compiler} if compiler else {})
