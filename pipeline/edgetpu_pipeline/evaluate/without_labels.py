"""Gathers all that an evaluation can tell without labels, by comparing a build with its source."""

from collections.abc import Sequence

from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.data.likeness import common_faults, statistics_of
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.evaluate.box_counts import BoxCounter
from edgetpu_pipeline.evaluate.contrast import check_contrast
from edgetpu_pipeline.evaluate.estimates import Estimator, probed_samples
from edgetpu_pipeline.evaluate.losses import Measure, OutputFacts
from edgetpu_pipeline.evaluate.losses.logits import SATURATED
from edgetpu_pipeline.evaluate.metrics.base import Scoring
from edgetpu_pipeline.evaluate.responses import input_responses
from edgetpu_pipeline.evaluate.runners import BuiltModel, Outputs, ReferenceModel
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.records.accuracy import Metric
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.records.estimate import ESTIMATED, Estimate

_SURVEYED = 32


class SourceComparison:
    def __init__(self, source: Graph, scoring: Scoring, boxes: BoxDecoder | None) -> None:
        dataset, recipe = scoring.dataset, scoring.recipe
        self._source, self._scoring = source, scoring
        self._facts = OutputFacts.of(source, dataset, recipe, boxes)
        self._estimator = Estimator(source, self._facts, dataset, probed_samples(source, dataset))
        self.boxes = BoxCounter(boxes, recipe.evaluate.score_threshold) if boxes else None

    @property
    def choosing(self) -> set[int]:
        """The positions of the outputs that choose among classes."""
        return {measure.index for measure in self._estimator.measures if measure.kind in ("classes", "mask")}

    def visible(self, outputs: Outputs) -> Outputs:
        """With logits limited to where they make a difference, as a build limits them."""
        logits = self._estimator.logits
        return tuple(y.clip(-SATURATED, SATURATED) if at in logits else y for at, y in enumerate(outputs))

    def add(self, sample: Sample, wanted: Outputs, given: Outputs) -> None:
        self._estimator.add(sample, wanted, given)
        if self.boxes:
            self.boxes.add(wanted, given)

    def result(self, model: BuiltModel | None, metrics: Sequence[Metric]) -> Estimate:
        """`model` lets altered samples be tried, which a device's answers do not."""
        scoring, dataset, facts = self._scoring, self._scoring.dataset, self._facts
        set_aside = dataset.evaluation_is_set_aside
        heads = [head for head in facts.heads if head.index not in facts.state]
        reference = ReferenceModel(self._source, dataset.inputs) if model and len(dataset.inputs) > 1 else None
        return Estimate(
            losses=self._estimator.results(scoring.provenance, self._labelled(metrics)),
            set_aside=set_aside,
            full_contrast=check_contrast(self._source, model, facts, dataset) if model and set_aside else None,
            sample_faults=_sample_faults(dataset) if set_aside else (),
            inputs=input_responses(reference, model, heads, dataset) if model and reference else (),
            boxes=self.boxes.result(scoring.class_name, scoring.provenance) if self.boxes else None,
        )

    def _labelled(self, metrics: Sequence[Metric]) -> list[Measure]:
        names, measures = {each.name for each in metrics if each.against == "labels"}, self._estimator.measures
        if names and self._scoring.recipe.evaluate.metric:  # A user's own metric sees every output.
            return list(measures)
        if self._facts.main is not None:
            return [measure for measure in measures if names and measure.index == self._facts.main]
        return [measure for measure in measures if ESTIMATED[measure.kind] in names]


def _sample_faults(dataset: Dataset) -> tuple[Notice, ...]:
    surveyed = dataset.calibration.spread(_SURVEYED) if dataset.calibration else ()
    return tuple(common_faults([statistics_of(sample, dataset.inputs) for sample in surveyed], dataset.inputs))
