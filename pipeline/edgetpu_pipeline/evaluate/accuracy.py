"""Scores a built model, and its reference, in one pass over the evaluation samples."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.data.heads import Head, describe_heads
from edgetpu_pipeline.data.parallel import ordered_map
from edgetpu_pipeline.data.samples import Sample, Samples
from edgetpu_pipeline.data.streams import only_state
from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.evaluate.fidelity import OutputWatch
from edgetpu_pipeline.evaluate.gates import undecided
from edgetpu_pipeline.evaluate.metrics.base import Scorer, Scoring, Unscored
from edgetpu_pipeline.evaluate.metrics.classification import ClassificationScorer
from edgetpu_pipeline.evaluate.metrics.custom import CustomScorer
from edgetpu_pipeline.evaluate.metrics.detectors import detector_scorer
from edgetpu_pipeline.evaluate.metrics.regression import RegressionScorer
from edgetpu_pipeline.evaluate.metrics.segmentation import SegmentationScorer
from edgetpu_pipeline.evaluate.metrics.worst import Compared, WorstSamples
from edgetpu_pipeline.evaluate.poor_source import poor_source
from edgetpu_pipeline.evaluate.runners import Built, BuiltModel, Outputs, ReferenceModel, Runner, shaped_like
from edgetpu_pipeline.evaluate.without_labels import SourceComparison
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.accuracy import Accuracy
from edgetpu_pipeline.records.base import Notice, Provenance, Task
from edgetpu_pipeline.support.progress import track

_MOSTLY_NOISE_DB = 3.0
_NOT_THE_SAMPLES = (
    "A float operator on the host, such as a logarithm or a division, was given a value that 8 bits rounded to zero "
    "or below. End the model before it with --outputs, or keep the layers that feed it on the host."
)
_SCORERS: dict[str, Callable[[Scoring, Head], Scorer]] = {
    Task.CLASSIFICATION: ClassificationScorer,
    Task.SEGMENTATION: SegmentationScorer,
    Task.REGRESSION: RegressionScorer,
}


@dataclass(frozen=True)
class Evaluation:
    accuracy: Accuracy
    notices: tuple[Notice, ...] = ()


def evaluate(
    built: Built,
    reference: Graph | None,
    dataset: Dataset,
    recipe: Recipe,
    runner: Runner | None = None,
    provenance: Provenance = "cpu",
) -> Evaluation:
    """`runner` stands in for running `built.model` here. This runs native code, so call it in a child process."""
    samples = dataset.evaluation
    if not samples:
        raise InputError("There are no samples to measure accuracy on.", "Give some with --eval.")
    scoring = Scoring(dataset, recipe, provenance, has_reference=reference is not None)
    task = Task.DETECTION if built.boxes and not scoring.labelled else dataset.task
    model = BuiltModel(built, dataset.inputs)
    scorer, custom = scorer_for(scoring, task, built), _custom_scorer(scoring)
    comparison = SourceComparison(reference, scoring, built.boxes) if reference else None
    watches = output_watches(reference, model, dataset, task, comparison.choosing) if reference and comparison else []
    worst = WorstSamples()
    results = paired_outputs(samples, model, ReferenceModel(reference, dataset.inputs) if reference else None, runner)
    for index, (sample, wanted, given) in enumerate(track(results, "Measuring accuracy", len(samples))):
        harm = scorer.add(sample, wanted, given)
        custom.add(sample, wanted, given)
        if wanted and comparison:
            comparison.add(sample, wanted, given)
            own, ours = comparison.visible(wanted), comparison.visible(given)
            sqnr = min(watch.add(own[watch.index], ours[watch.index]) for watch in watches)
            worst.offer(Compared(index, sample, wanted, given, harm, sqnr))
    scores = scorer.scores()
    metrics = (*custom.scores().metrics, *scores.metrics)
    accuracy = Accuracy(
        provenance=provenance,
        samples=len(samples),
        reference=_kind_of(reference),
        outputs=tuple(watch.result(task, recipe.gates.min_output_levels, provenance) for watch in watches),
        metrics=metrics,
        classes=tuple(scores.classes),
        worst_samples=worst.described(samples, scorer, provenance),
        estimate=comparison.result(None if runner else model, metrics) if comparison else None,
        poor_source=comparison and poor_source(scoring, scores, comparison.boxes, _kind_of(reference) == "quantized"),
    )
    return Evaluation(accuracy, (*scores.notices, *_notices(accuracy, scoring, task, built)))


def scorer_for(scoring: Scoring, task: str, built: Built) -> Scorer:
    if not (scoring.labelled or scoring.has_reference):
        return Unscored()
    if task == Task.DETECTION and built.boxes:
        return detector_scorer(scoring, built.boxes)
    head = scoring.dataset.head
    return _SCORERS[task](scoring, head) if head and task in _SCORERS else Unscored()


def _custom_scorer(scoring: Scoring) -> Scorer:
    function = scoring.recipe.evaluate.metric
    return CustomScorer(scoring, function) if function and (scoring.labelled or scoring.has_reference) else Unscored()


def output_watches(
    reference: Graph, model: BuiltModel, dataset: Dataset, task: str, choosing: Collection[int] = ()
) -> list[OutputWatch]:
    """`choosing` are the positions of outputs whose values showed that they choose among classes."""

    def chooses(head: Head) -> bool:
        if head.form == "other" or task in (Task.REGRESSION, Task.DETECTION):
            return False
        return head == dataset.head or head.gives_classes or head.index in choosing

    heads = list(describe_heads(reference, dataset.inputs))
    if dataset.head:
        heads[dataset.head.index] = dataset.head
    scales, state = model.output_scales(), only_state(dataset.state, len(heads))
    return [OutputWatch(head, chooses(head), scales[head.index]) for head in heads if head.index not in state]


def paired_outputs(
    samples: Samples, model: BuiltModel, reference: ReferenceModel | None, runner: Runner | None = None
) -> Iterator[tuple[Sample, Outputs | None, Outputs]]:
    """Each sample, with the reference's outputs and the built model's."""

    def run(index: int) -> tuple[Sample, Outputs | None, Outputs]:
        sample = samples[index]
        return sample, reference(sample) if reference else None, () if runner or samples.state else model(sample)

    # A runner reads ahead by a batch, so it gets a pass of its own, and no samples pile up here.
    remote = iter(runner(map(model.feed, samples))) if runner else None
    streamed = model.stream(samples) if samples.state and not runner else None
    for sample, wanted, given in ordered_map(run, range(len(samples))):
        if remote:
            if (raw := next(remote, None)) is None:
                raise ToolError(f"The device gave no answer for {sample.name}.", "Run it again.")
            given = model.finish(tuple(raw))
        given = next(streamed) if streamed else given
        _check_finite(sample, wanted or (), "source")
        _check_finite(sample, given, "built")
        yield sample, wanted, shaped_like(wanted, given) if wanted else given
    if remote:
        next(remote, None)  # Lets it finish what it does after its last answer.


def _check_finite(sample: Sample, outputs: Sequence[np.ndarray], which: str) -> None:
    if not all(np.isfinite(array).all() for array in outputs):
        raise InputError(
            f"The {which} model gives NaN or infinity for the sample {sample.name}.",
            "Check the sample, --mean and --std, and the model's weights." if which == "source" else _NOT_THE_SAMPLES,
        )


def rounds_activations(graph: Graph) -> bool:
    """Whether it computes in integers, or fakes that in float."""
    activations = (tensor for op in graph.operators if op.computed_inputs for tensor in op.outputs)
    return any(tensor.is_quantized for tensor in activations)


def _kind_of(reference: Graph | None) -> Literal["float", "quantized", "none"]:
    if reference is None:
        return "none"
    return "quantized" if rounds_activations(reference) else "float"


def _notices(accuracy: Accuracy, scoring: Scoring, task: str, built: Built) -> Iterator[Notice]:
    if task == Task.DETECTION and not built.boxes and not scoring.recipe.evaluate.metric:
        message = "mAP was not measured: the layout of the model's boxes was not recognized."
        remedy = "State `box_layout` in [evaluate], or give a `metric` of your own."
        yield Notice(code="boxes_not_decoded", message=message, remedy=remedy)
    for output in accuracy.outputs:
        if output.sqnr.value < _MOSTLY_NOISE_DB and not output.collapsed:
            message = f"The output {output.name} is mostly quantization noise: its SQNR is {output.sqnr.value:.1f} dB."
            remedy = "Run `diagnose` to see which layers cause it."
            yield Notice(code="output_is_noisy", message=message, remedy=remedy)
    if reason := undecided(accuracy, scoring.recipe.gates):
        yield Notice(code="set_too_small", message=reason, remedy="Give more labelled samples with --eval.")
