"""Says where a quantized model loses accuracy, and whether its float source is fed rightly."""

from dataclasses import dataclass, replace
from pathlib import Path

from edgetpu_pipeline.build import quantize
from edgetpu_pipeline.data.feeds import Feed, Feeds
from edgetpu_pipeline.data.samples import Samples
from edgetpu_pipeline.edgetpu.target import Target
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.evaluate.accuracy import evaluate
from edgetpu_pipeline.evaluate.model_file import ModelFile
from edgetpu_pipeline.evaluate.runners import Built
from edgetpu_pipeline.graph import Graph, read_graph, write_graph
from edgetpu_pipeline.inputs import Inputs, open_inputs
from edgetpu_pipeline.isolation import isolated
from edgetpu_pipeline.quantize.diagnosis.blame import loss_shares
from edgetpu_pipeline.quantize.diagnosis.comparison import Comparison
from edgetpu_pipeline.quantize.diagnosis.conventions import try_conventions
from edgetpu_pipeline.quantize.diagnosis.findings import quantization_findings
from edgetpu_pipeline.quantize.diagnosis.layers import layer_errors
from edgetpu_pipeline.quantize.diagnosis.outliers import find_outliers
from edgetpu_pipeline.quantize.rungs import real_feeds
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.diagnosis import Diagnosis
from edgetpu_pipeline.rewrites.repairs.dequantize import dequantize
from edgetpu_pipeline.rewrites.repairs.pixel_input import take_pixels

_LAYER_SAMPLES = 16
_BY_OTHERS = "Quantize it with build-edgetpu: from the float model, or from this file with --requantize."
_BY_US = "Try --effort best and more varied calibration samples; if that is not enough, train with quantization."


@dataclass(frozen=True)
class _Subject:
    """The int8 model, both to score and to compare with `twin`, layer by layer, on `feeds`."""

    title: str
    built: Built
    body: Graph
    twin: Graph
    feeds: list[Feed]
    remedy: str
    notices: tuple[Notice, ...] = ()
    tail: Graph | None = None


def diagnose(recipe: Recipe, quantized: Path | None = None) -> Diagnosis:
    """Of the file `quantized`; without one, of a source that is quantized already, or else of our own build."""
    file = ModelFile.open(quantized) if quantized else None
    if not (recipe.data.calibration or recipe.data.evaluation):
        raise InputError("There are no samples to diagnose on.", "Give --data, and labelled ones with --eval.")
    with open_inputs(recipe) as inputs:
        dataset = inputs.dataset
        inputs = replace(inputs, dataset=replace(dataset, evaluation=dataset.evaluation or dataset.calibration))
        if inputs.source.quantized:
            if file is None and not recipe.quantize.requantize:
                file = ModelFile(recipe.model, inputs.source.graph)
            inputs = replace(inputs, source=replace(inputs.source, reference=dequantize(inputs.source.graph)))
        subject = _of_file(file, inputs) if file else _of_our_build(recipe, inputs)
        return isolated("Diagnosing", _examine, subject, inputs, recipe)


def _few_samples(inputs: Inputs) -> Samples:
    samples = inputs.dataset.evaluation
    assert samples
    return samples[:: max(1, len(samples) // _LAYER_SAMPLES)][:_LAYER_SAMPLES]


def _of_our_build(recipe: Recipe, inputs: Inputs) -> _Subject:
    model = quantize(recipe, inputs, Target.of(recipe.compiler), keep_twin=True).model
    delivery = inputs.consumer.deliver(model.body, model.tail)
    tail = write_graph(delivery.tail) if delivery.tail else None
    built = Built(write_graph(delivery.model), tail, model.transposed_outputs, inputs.consumer.boxes)
    feeds = real_feeds(model.body, inputs.dataset.inputs, _few_samples(inputs))
    title = f"{recipe.name}, as build-edgetpu quantizes it"
    twin = model.twin or dequantize(model.body)
    return _Subject(title, built, model.body, twin, feeds, _BY_US, model.notices, model.tail)


def _of_file(file: ModelFile, inputs: Inputs) -> _Subject:
    if not any(tensor.is_quantized for op in file.body.operators for tensor in op.outputs):
        raise InputError(f"{file.path} has no quantized activations.", "Give the full-integer model as --quantized.")
    source, specs, samples = inputs.source.reference, inputs.dataset.inputs, _few_samples(inputs)
    built = file.as_built(source, inputs.consumer.boxes, takes_pixels=file.is_ours)
    body = read_graph(built.model)
    if not file.is_ours:
        feeds = list(Feeds(samples, specs, "source"))
        return _Subject(file.path.name, built, body, source, feeds, _BY_OTHERS, take_pixels(body, specs).notices)
    note = Notice(
        code="weights_not_compared",
        message="This file's layers were rescaled, so the figures for each layer leave out the rounding of weights.",
        remedy="Leave out --quantized to include it.",
        level="info",
    )
    return _Subject(file.path.name, built, body, dequantize(body), real_feeds(body, specs, samples), _BY_US, (note,))


def _examine(subject: _Subject, inputs: Inputs, recipe: Recipe) -> Diagnosis:
    source, dataset = inputs.source.reference, inputs.dataset
    accuracy = evaluate(subject.built, source, dataset, recipe).accuracy.model_copy(update={"worst_samples": ()})
    conventions, misfits = try_conventions(source, inputs.consumer.boxes, dataset, recipe)
    comparison = Comparison(subject.twin, subject.body, subject.feeds[0], subject.tail)
    layers = layer_errors(comparison, subject.feeds, loss_shares(comparison, subject.feeds))
    outliers = find_outliers(source, Feeds(_few_samples(inputs), dataset.inputs, "source"))
    warnings = [notice for notice in dataset.notices if notice.level == "warning"]
    findings = [
        *misfits,
        *subject.notices,
        *quantization_findings(accuracy, layers, outliers, subject.remedy),
        *warnings,
    ]
    if not conventions:
        message = "The preprocessing was not checked: that takes labelled samples, and a model with one image input."
        findings.append(Notice(code="preprocessing_not_checked", message=message, level="info"))
    return Diagnosis(
        subject=subject.title,
        findings=tuple(sorted(findings, key=lambda notice: notice.level != "warning")),
        accuracy=accuracy,
        layer_samples=len(subject.feeds),
        layers=layers,
        conventions=conventions,
    )
