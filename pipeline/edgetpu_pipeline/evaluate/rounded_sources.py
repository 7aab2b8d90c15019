"""Evaluates the build of a source that is already quantized.

Its own qparams may have ruined it, and a comparison with that source alone would hide this.
"""

from dataclasses import replace

from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.evaluate.accuracy import Evaluation, evaluate, output_watches, paired_outputs, rounds_activations
from edgetpu_pipeline.evaluate.fidelity import OutputWatch
from edgetpu_pipeline.evaluate.poor_source import LARGE_GAIN, ruined_by_its_scales
from edgetpu_pipeline.evaluate.runners import Built, BuiltModel, ReferenceModel
from edgetpu_pipeline.graph import Graph, write_graph
from edgetpu_pipeline.importers.source import Source
from edgetpu_pipeline.importers.starved_weights import starved_layers
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.accuracy import Accuracy, OutputFidelity
from edgetpu_pipeline.records.estimate import ESTIMATED, Estimate
from edgetpu_pipeline.rewrites.repairs.dequantize import dequantize

_LEAST_SAMPLES = 8  # Fewer may all be of one class.
_CLEAR_GAIN = 1.0  # In points. Two models that are both ruined lose alike.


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
        evaluation = _with_its_own_scales(built, source.reference, unrounded, dataset, recipe)
    accuracy, watches = evaluation.accuracy, _watched_until_varied(built, unrounded, dataset, evaluation.accuracy)
    lost_weights = accuracy.samples >= _LEAST_SAMPLES and bool(starved_layers(source.graph))
    outputs = tuple(_judged(*pair, dataset.task, lost_weights) for pair in zip(accuracy.outputs, watches, strict=True))
    return replace(evaluation, accuracy=accuracy.model_copy(update={"outputs": outputs}))


def _with_its_own_scales(
    built: Built, rounded: Graph, unrounded: Graph, dataset: Dataset, recipe: Recipe
) -> Evaluation:
    """A float tail can spare the build a ruinous rounding at the source's end. That difference is no loss.

    So where they differ much, both are compared with the float reference, and the drop is the difference of the two.
    """
    evaluation = evaluate(built, rounded, dataset, recipe)
    estimate = evaluation.accuracy.estimate
    if not (estimate and any(loss.drop.value > recipe.gates.max_accuracy_drop for loss in estimate.losses)):
        return evaluation
    source = Built(write_graph(rounded), boxes=built.boxes, takes_pixels=False)
    ours, theirs = (evaluate(each, unrounded, dataset, recipe).accuracy.estimate for each in (built, source))
    assert ours and theirs
    drops = [loss.drop.value - own.drop.value for loss, own in zip(ours.losses, theirs.losses, strict=True)]
    if max(drops) > 0 or min(drops) > -_CLEAR_GAIN:
        return evaluation
    losses = tuple(
        loss.model_copy(update={"drop": loss.drop.model_copy(update={"value": drop}), "interval": None})
        for loss, drop in zip(ours.losses, drops, strict=True)
    )
    best, poor = min(losses, key=lambda loss: loss.drop.value), evaluation.accuracy.poor_source
    is_unexplained = poor.code == "boxes_malformed" if poor else not best.has_labels
    if is_unexplained and best.drop.value < -LARGE_GAIN:
        poor = ruined_by_its_scales(f"{ESTIMATED[best.kind]}, estimated without labels,", -best.drop.value)
    estimate = Estimate(losses=losses, set_aside=ours.set_aside)
    accuracy = evaluation.accuracy.model_copy(update={"estimate": estimate, "poor_source": poor})
    notices = tuple(notice for notice in evaluation.notices if notice.code != "output_is_noisy")
    return Evaluation(accuracy, notices)


def _requantized(built: Built, rounded: Graph, unrounded: Graph, dataset: Dataset, recipe: Recipe) -> Evaluation:
    """Compares the outputs with the float reference, and the scores on labels with the quantized source."""
    evaluation = evaluate(built, unrounded, dataset, recipe)
    if not (dataset.evaluation and dataset.evaluation.labelled):
        return evaluation
    scored = evaluate(built, rounded, dataset, recipe)
    compared = {key: getattr(evaluation.accuracy, key) for key in ("outputs", "estimate", "poor_source")}
    accuracy = scored.accuracy.model_copy(update=compared)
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
