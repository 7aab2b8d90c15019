"""Evaluates the build of a source that is already quantized.

Its own qparams may have ruined it, and a comparison with that source alone would hide this.
"""

from dataclasses import replace

from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.evaluate.accuracy import Evaluation, evaluate, output_watches, paired_outputs, rounds_activations
from edgetpu_pipeline.evaluate.fidelity import OutputWatch
from edgetpu_pipeline.evaluate.runners import Built, BuiltModel, ReferenceModel
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.importers.source import Source
from edgetpu_pipeline.importers.starved_weights import starved_layers
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.accuracy import Accuracy, OutputFidelity
from edgetpu_pipeline.rewrites.repairs.dequantize import dequantize

_LEAST_SAMPLES = 8  # Fewer may all be of one class.


def without_rounding(source: Source) -> Graph | None:
    """The float reference of a quantized source, or None for a float source."""
    return dequantize(source.graph) if rounds_activations(source.reference) else None


def evaluate_build(built: Built, source: Source, dataset: Dataset, recipe: Recipe) -> Evaluation:
    """As `evaluate`, and a quantized source's outputs are also judged against the source without its rounding."""
    if (unrounded := without_rounding(source)) is None:
        return evaluate(built, source.reference, dataset, recipe)
    if recipe.quantize.requantize:
        evaluation = _requantized(built, source.reference, unrounded, dataset, recipe)
    else:
        evaluation = evaluate(built, source.reference, dataset, recipe)
    accuracy, watches = evaluation.accuracy, _watched_until_varied(built, unrounded, dataset, evaluation.accuracy)
    lost_weights = accuracy.samples >= _LEAST_SAMPLES and bool(starved_layers(source.graph))
    outputs = tuple(_judged(*pair, dataset.task, lost_weights) for pair in zip(accuracy.outputs, watches, strict=True))
    return replace(evaluation, accuracy=accuracy.model_copy(update={"outputs": outputs}))


def _requantized(built: Built, rounded: Graph, unrounded: Graph, dataset: Dataset, recipe: Recipe) -> Evaluation:
    """Compares the outputs with the float reference, and the scores on labels with the quantized source."""
    evaluation = evaluate(built, unrounded, dataset, recipe)
    if not (dataset.evaluation and dataset.evaluation.labelled):
        return evaluation
    scored = evaluate(built, rounded, dataset, recipe)
    accuracy = scored.accuracy.model_copy(update={"outputs": evaluation.accuracy.outputs})
    noise = [notice for notice in evaluation.notices if notice.code == "output_is_noisy"]
    return Evaluation(accuracy, (*(notice for notice in scored.notices if notice.code != "output_is_noisy"), *noise))


def _watched_until_varied(built: Built, unrounded: Graph, dataset: Dataset, accuracy: Accuracy) -> list[OutputWatch]:
    """Runs until every output has varied, which takes only a few samples in a healthy model."""
    assert dataset.evaluation
    model = BuiltModel(built, dataset.inputs)
    deciding = {output.name for output in accuracy.outputs if output.agreement_of == "decisions"}
    choosing = [index for index, tensor in enumerate(unrounded.outputs) if unrounded.public_name(tensor) in deciding]
    watches = output_watches(unrounded, model, dataset, dataset.task, choosing)
    for _, wanted, given in paired_outputs(dataset.evaluation, model, ReferenceModel(unrounded, dataset.inputs)):
        assert wanted
        for watch in watches:
            watch.add(wanted[watch.index], given[watch.index])
        if not any(watch.may_collapse for watch in watches):
            break
    return watches


def _judged(output: OutputFidelity, watch: OutputWatch, task: str, lost_weights: bool) -> OutputFidelity:
    if output.collapsed:
        return output
    if watch.has_collapsed(task):
        return output.model_copy(update={"collapsed": True, "collapsed_by": "activation scales"})
    if lost_weights and watch.may_collapse:  # Without its weights, the unrounded source gives one answer too.
        return output.model_copy(update={"collapsed": True, "collapsed_by": "weight scales"})
    return output
