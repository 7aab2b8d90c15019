"""Estimates the accuracy that a build has lost, from the source's own answers on the evaluation samples."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.evaluate.intervals import PairedTotals
from edgetpu_pipeline.evaluate.losses import Measure, OutputFacts, loss_measures, with_scores
from edgetpu_pipeline.evaluate.losses.base import Answers, points
from edgetpu_pipeline.evaluate.runners import Outputs, ReferenceModel
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.records.base import Figure, Provenance
from edgetpu_pipeline.records.estimate import LossEstimate

_FEWEST_PROBED, _MOST_PROBED = 8, 32
_VALUES_PROBED = 16 << 20


class Estimator:
    """The source's answers on the `probed` samples tell the kind of each output, and how much it varies."""

    def __init__(self, source: Graph, facts: OutputFacts, dataset: Dataset, probed: Sequence[Sample]) -> None:
        scored = with_scores(source)
        model = ReferenceModel(scored, dataset.inputs)
        self._with_scores: Callable[[Sample], Outputs] | None = None if scored is source else model
        answers = [_finite(model(sample)) for sample in probed]
        self.logits = facts.logits_in(answers)
        self.measures = loss_measures(facts, answers, len(dataset.evaluation or ()))
        self._tallies = [LossTotals(measure) for measure in self.measures]

    def add(self, sample: Sample, wanted: Outputs, given: Outputs) -> None:
        wanted = self._with_scores(sample) if self._with_scores else wanted
        for totals in self._tallies:
            totals.add(wanted, given)

    def results(self, provenance: Provenance, labelled: Collection[Measure] = ()) -> tuple[LossEstimate, ...]:
        """`labelled` are the measures of what labels score too."""
        return tuple(totals.result(provenance, totals.measure in labelled) for totals in self._tallies)


class LossTotals:
    def __init__(self, measure: Measure) -> None:
        self.measure, self._totals = measure, PairedTotals()
        self._at_stake = 0.0
        self._choices: set[int | None] = set()

    def add(self, wanted: Answers, given: Answers) -> None:
        self._choices.add(self.measure.choice(wanted))
        self.add_tally(self.measure.tally(wanted, given))

    def add_tally(self, tally: np.ndarray) -> None:
        self._at_stake += tally[1].sum()
        self._totals.add(tally, np.zeros_like(tally))

    def result(self, provenance: Provenance, has_labels: bool) -> LossEstimate:
        measure = self.measure
        drop, _, interval = self._totals.compare(points)
        return LossEstimate(
            output=measure.name,
            kind=measure.kind,
            drop=Figure(value=drop, unit="points", provenance=provenance),
            interval=interval,
            has_labels=has_labels,
            blind_spot=self._blind_spot(),
            looks_untrained=measure.looks_untrained,
        )

    def _blind_spot(self) -> str:
        if not self._at_stake:
            return f"the source's output {self.measure.name} finds nothing in any sample"
        if len(self._choices) == 1 and None not in self._choices:
            return f"the source's output {self.measure.name} gives every sample the same class"
        return self.measure.blind_spot


def probed_samples(source: Graph, dataset: Dataset) -> Sequence[Sample]:
    assert dataset.evaluation
    values = sum(tensor.size for tensor in with_scores(source).outputs)
    return dataset.evaluation.spread(int(np.clip(_VALUES_PROBED // max(values, 1), _FEWEST_PROBED, _MOST_PROBED)))


def _finite(outputs: Outputs) -> Outputs:
    """The pass over all samples names the one that gives a NaN."""
    return tuple(each if np.isfinite(each).all() else np.zeros_like(each) for each in outputs)
