"""Finds a collapse that the source's own quantization caused. A faithful build agrees with such a source."""

from dataclasses import replace

from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.evaluate.accuracy import Evaluation, evaluate, output_watches, paired_outputs
from edgetpu_pipeline.evaluate.fidelity import OutputWatch
from edgetpu_pipeline.evaluate.runners import Built, BuiltModel, ReferenceModel
from edgetpu_pipeline.evaluate.unrounded import without_rounding
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.importers.source import Source
from edgetpu_pipeline.importers.starved_weights import starved_layers
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.accuracy import OutputFidelity

_LEAST_SAMPLES = 8  # Fewer may all be of one class.


def evaluate_build(built: Built, source: Source, dataset: Dataset, recipe: Recipe) -> Evaluation:
    """As `evaluate`, and a quantized source's outputs are also judged against the source without its rounding."""
    evaluation = evaluate(built, source.reference, dataset, recipe)
    if (unrounded := without_rounding(source)) is None:
        return evaluation
    accuracy, watches = evaluation.accuracy, _watched_until_varied(built, unrounded, dataset)
    lost_weights = accuracy.samples >= _LEAST_SAMPLES and bool(starved_layers(source.graph))
    outputs = tuple(_judged(*pair, dataset.task, lost_weights) for pair in zip(accuracy.outputs, watches, strict=True))
    return replace(evaluation, accuracy=accuracy.model_copy(update={"outputs": outputs}))


def _watched_until_varied(built: Built, unrounded: Graph, dataset: Dataset) -> list[OutputWatch]:
    """A healthy model takes only a few samples."""
    assert dataset.evaluation
    model = BuiltModel(built, dataset.inputs)
    watches = output_watches(unrounded, model, dataset, dataset.task)
    for _, wanted, given in paired_outputs(dataset.evaluation, model, ReferenceModel(unrounded, dataset.inputs)):
        for watch, *pair in zip(watches, wanted or (), given, strict=True):
            watch.add(*pair)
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
