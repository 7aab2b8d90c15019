"""Says where a quantized model loses accuracy, and whether its float source is fed rightly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edgetpu_pipeline.data.feeds import Feed, Feeds, ModelInputs
from edgetpu_pipeline.data.samples import Samples
from edgetpu_pipeline.debug.comparison import Comparison
from edgetpu_pipeline.debug.conventions import try_conventions
from edgetpu_pipeline.debug.findings import quantization_findings, starvation_finding
from edgetpu_pipeline.debug.harm import OutputLoss
from edgetpu_pipeline.debug.layers import layer_errors, loss_shares
from edgetpu_pipeline.debug.outliers import find_outliers
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.evaluate.accuracy import evaluate
from edgetpu_pipeline.evaluate.losses import OutputFacts
from edgetpu_pipeline.evaluate.model_file import ModelFile
from edgetpu_pipeline.evaluate.rounded_sources import evaluate_build
from edgetpu_pipeline.evaluate.runners import Built, BuiltModel, ReferenceModel
from edgetpu_pipeline.graph import Graph, read_graph, write_graph
from edgetpu_pipeline.importers.formats import identify
from edgetpu_pipeline.importers.load import import_model
from edgetpu_pipeline.importers.source import READ_AS_ONNX, Source
from edgetpu_pipeline.importers.starved_weights import starved_layers
from edgetpu_pipeline.quantize.logits import with_sigmoids
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.diagnosis import Diagnosis
from edgetpu_pipeline.records.quantization import LayerError
from edgetpu_pipeline.rewrites.front.join import bind_front
from edgetpu_pipeline.rewrites.input.pixels import input_range_notices
from edgetpu_pipeline.rewrites.passes import simplify
from edgetpu_pipeline.rewrites.qdq.passes import fuse_qdq
from edgetpu_pipeline.rewrites.repairs.dequantize import dequantize
from edgetpu_pipeline.stages.fallback import try_strategies
from edgetpu_pipeline.stages.load import open_inputs
from edgetpu_pipeline.stages.lower import channels_first
from edgetpu_pipeline.stages.state import Inputs
from edgetpu_pipeline.support.cache import StageCache
from edgetpu_pipeline.support.isolation import isolated

_LAYER_SAMPLES = 16
_BY_OTHERS = "Quantize it with build-edgetpu: from the float model, or from this file with --requantize."
_FROM_FLOAT = "Quantize it with build-edgetpu, from the float model."
_BY_US = "Try --effort best and more varied calibration samples. Then try quantization-aware training (QAT)."


@dataclass(frozen=True)
class _Subject:
    """The int8 model, both to score and to compare with its float `reference`, layer by layer, on `feeds`."""

    title: str
    built: Built
    body: Graph
    reference: Graph
    feeds: list[Feed]
    remedy: str
    notices: tuple[Notice, ...] = ()
    tail: Graph | None = None


def diagnose(recipe: Recipe, quantized: Path | None = None) -> Diagnosis:
    """Diagnoses the file `quantized` if given, else a source that is already quantized, else our own build."""
    file = ModelFile.open(quantized) if quantized and not _is_read_as_onnx(quantized) else None
    if not (recipe.data.calibration or recipe.data.evaluation):
        raise InputError("There are no samples to diagnose on.", "Give --data, and labelled ones with --eval.")
    with open_inputs(recipe) as inputs:
        dataset, source = inputs.dataset, inputs.source
        inputs = replace(inputs, imported=source)  # With the classes and outputs of the build, and its own rounding.
        inputs = replace(inputs, dataset=replace(dataset, evaluation=dataset.evaluation or dataset.calibration))
        if source.quantized:
            inputs = replace(inputs, source=replace(source, reference=dequantize(source.graph)))
        if file:
            subject = _of_file(file, inputs)
        elif quantized:
            subject = _of_source(quantized, _imported(quantized, inputs), inputs)
        elif source.quantized and not recipe.quantize.requantize:
            subject = _of_source(recipe.model, source, inputs)
        else:
            subject = _of_our_build(recipe, inputs)
        return isolated("Diagnosing", _examine, subject, inputs, recipe)


def _is_read_as_onnx(path: Path) -> bool:
    return path.suffix != ".tflite" and identify(path) in READ_AS_ONNX


def _imported(path: Path, inputs: Inputs) -> Source:
    """Another model with the inputs and outputs of the recipe's."""
    recipe = inputs.recipe
    other = recipe.model_copy(update={"model": path, "source": recipe.source.model_copy(update={"weights": None})})
    source = isolated(f"Reading {path.name}", import_model, other)
    return replace(source, graph=inputs.consumer.adapt(source.graph))


def _few_samples(inputs: Inputs) -> Samples:
    samples = inputs.dataset.evaluation
    assert samples
    return samples.spread(_LAYER_SAMPLES)


def _of_our_build(recipe: Recipe, inputs: Inputs) -> _Subject:
    model = try_strategies(inputs, Target.of(recipe.compiler), StageCache(), keep_float_reference=True)[0]
    delivery = inputs.consumer.deliver(model.body, model.tail)
    tail = write_graph(delivery.tail) if delivery.tail else None
    front = write_graph(bind_front(model.front, delivery.model)) if model.front else None
    built = Built(write_graph(delivery.model), tail, model.transposed_outputs, inputs.consumer.boxes, front=front)
    feeds = isolated("Running the front", _body_feeds, built, inputs) if front else _own_feeds(model.body, inputs)
    title = f"{recipe.name}, as build-edgetpu quantizes it"
    reference = model.float_reference or dequantize(model.body)
    return _Subject(title, built, model.body, reference, feeds, _BY_US, model.notices, model.tail)


def _own_feeds(body: Graph, inputs: Inputs) -> list[Feed]:
    return list(Feeds(_few_samples(inputs), ModelInputs.float_reference(inputs.dataset.inputs, body.inputs)))


def _body_feeds(built: Built, inputs: Inputs) -> list[Feed]:
    """The real values that the front gives the body."""
    tensors, feeds = (
        read_graph(built.model).inputs,
        BuiltModel(built, inputs.dataset.inputs).feeds(_few_samples(inputs)),
    )
    return [tuple(tensor.real(array) for tensor, array in zip(tensors, feed, strict=True)) for feed in feeds]


def _of_source(path: Path, quantized: Source, inputs: Inputs) -> _Subject:
    """A model from another framework is looked at in TFLite's integers, with its float islands as they are."""
    if quantized.format not in READ_AS_ONNX:
        return _of_file(ModelFile(path, quantized.graph), inputs)
    fused = isolated("Fusing the layers", fuse_qdq, quantized.graph, Target(), channels_first(inputs.dataset.inputs))
    built = _lined_up(ModelFile(path, fused.graph), inputs)
    return _by_others(path, replace(built, transposed_outputs=fused.transposed_outputs), fused.graph, inputs)


def _lined_up(file: ModelFile, inputs: Inputs) -> Built:
    if not any(tensor.is_quantized for op in file.body.operators for tensor in op.outputs):
        raise InputError(f"{file.path} has no quantized activations.", "Give the full-integer model as --quantized.")
    return file.as_built(inputs.source.reference, inputs.consumer.boxes, takes_pixels=file.is_ours)


def _by_others(path: Path, built: Built, body: Graph, inputs: Inputs) -> _Subject:
    specs = inputs.dataset.inputs
    is_as_source = all(x.shape == spec.source_shape for x, spec in zip(body.inputs, specs, strict=True))
    transposed = [] if is_as_source else channels_first(specs)
    reference = isolated("Rewriting the float model", _comparable, inputs.source, transposed)
    feeds = list(Feeds(_few_samples(inputs), ModelInputs.unquantized(specs, source_layout=is_as_source)))
    return _Subject(path.name, built, body, reference, feeds, _BY_OTHERS, input_range_notices(body, specs))


def _of_file(file: ModelFile, inputs: Inputs) -> _Subject:
    built = _lined_up(file, inputs)
    body = read_graph(built.model)
    if not file.is_ours:
        return _by_others(file.path, built, body, inputs)
    note = Notice(
        code="weights_not_compared",
        message="This file's layers were rescaled, so the figures for each layer leave out the rounding of weights.",
        remedy="Leave out --quantized to include it.",
        level="info",
    )
    feeds = isolated("Running the front", _body_feeds, built, inputs) if built.front else _own_feeds(body, inputs)
    tail = dequantize(read_graph(built.tail)) if built.tail else None
    return _Subject(file.path.name, built, body, dequantize(body), feeds, _BY_US, (note,), tail)


def _comparable(source: Source, transposed: Sequence[int]) -> Graph:
    """The float model with the tensors that an int8 one has. The inputs at the positions `transposed` become NHWC."""
    is_spelled_out = transposed or source.format in READ_AS_ONNX
    return simplify(source.reference, Target(), transposed).graph if is_spelled_out else source.reference


def _examine(subject: _Subject, inputs: Inputs, recipe: Recipe) -> Diagnosis:
    source, dataset = inputs.source.reference, inputs.dataset
    accuracy = evaluate(subject.built, source, dataset, recipe).accuracy.model_copy(update={"worst_samples": ()})
    conventions, mismatches = try_conventions(source, inputs.consumer.boxes, dataset, recipe)
    layers = _layers(subject, inputs, recipe)
    in_nhwc = _comparable(inputs.source, channels_first(dataset.inputs))
    outliers = find_outliers(in_nhwc, Feeds(_few_samples(inputs), ModelInputs.unquantized(dataset.inputs)))
    starved = starved_layers(inputs.source.graph) or starved_layers(subject.body)
    findings = [*subject.notices, *([starvation_finding(starved)] if starved else [])]
    if not (starved and _has_lost_its_weights(subject, inputs, recipe)):
        remedy = _FROM_FLOAT if starved and subject.remedy == _BY_OTHERS else subject.remedy
        findings = [*mismatches, *findings, *quantization_findings(accuracy, layers, outliers, remedy)]
    findings += [notice for notice in dataset.notices if notice.level == "warning"]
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


def _layers(subject: _Subject, inputs: Inputs, recipe: Recipe) -> tuple[LayerError, ...]:
    source, dataset = inputs.source.reference, inputs.dataset
    facts = OutputFacts.of(source, dataset, recipe, inputs.consumer.boxes)
    answers = list(map(ReferenceModel(source, dataset.inputs), _few_samples(inputs)))
    is_whole = len((subject.tail or subject.reference).outputs) == len(source.outputs)
    tail = with_sigmoids(subject.reference, subject.tail, facts.logits_in(answers) if is_whole else ())
    comparison = Comparison(subject.reference, subject.body, subject.feeds[0], tail)
    shares = loss_shares(comparison, subject.feeds, OutputLoss(facts, answers, subject.tail))
    return layer_errors(comparison, subject.feeds, shares)


def _has_lost_its_weights(subject: _Subject, inputs: Inputs, recipe: Recipe) -> bool:
    """Whether the source's weights were rounded away. If so, its float reference is ruined too, and misleads."""
    source = replace(inputs.source, reference=inputs.imported.reference)
    outputs = evaluate_build(subject.built, source, inputs.dataset, recipe).accuracy.outputs
    return any(output.collapsed_by == "weight scales" for output in outputs)
